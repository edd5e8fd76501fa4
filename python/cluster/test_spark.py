"""Scores on a real cluster of two executors, all on 127.0.0.1. It needs Java, Linux and `pip install .[spark] onnx`."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import onnx.parser
import pyarrow
import pyspark
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession

import defrost
from defrost.spark import score

DIGITS = Path(__file__).parents[2] / "testdata" / "digits" / "tensorflow"
LOOPBACK = "127.0.0.1"


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    # The cluster's workers make their folder inside Spark's home, so that is a folder of links.
    home, installed = tmp_path_factory.mktemp("spark"), Path(pyspark.__file__).parent
    for part in ("bin", "jars", "python"):
        (home / part).symlink_to(installed / part)
    (home / "RELEASE").touch()
    scala = next((installed / "jars").glob("scala-library-*")).name.split("-")[2].rpartition(".")[0].rpartition(".")[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(home))
        patch.setenv("SPARK_SCALA_VERSION", scala)
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", LOOPBACK)
        patch.setenv("SPARK_LOCAL_HOSTNAME", LOOPBACK)
        settings = {
            "spark.driver.host": LOOPBACK,
            "spark.driver.bindAddress": LOOPBACK,
            "spark.ui.enabled": "false",
            "spark.master.rest.enabled": "false",
            "spark.task.maxFailures": "4",
            "spark.local.dir": str(home / "local"),
            "spark.sql.warehouse.dir": str(home / "warehouse"),
        }
        session = SparkSession.builder.master("local-cluster[2, 1, 1024]").config(map=settings).getOrCreate()
        yield session
        session.stop()


@pytest.fixture
def model():
    return defrost.load(DIGITS / "model.pb")


def ancestors(pid):
    while pid > 1:
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
        yield pid


def executor_of(worker):
    """The executor that a Python worker belongs to, which must be one that this test has started."""
    executor = next(pid for pid in ancestors(worker) if b"ExecutorBackend" in Path(f"/proc/{pid}/cmdline").read_bytes())
    assert os.getpid() in ancestors(executor)
    return executor


def wait_for(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_every_row_appears_once_though_an_executor_is_killed(spark, model, tmp_path):
    images = np.random.default_rng(0).random((800, 8, 8, 1), np.float32)
    rows = [(index, image.ravel().tolist()) for index, image in enumerate(images)]
    frame = spark.createDataFrame(spark.sparkContext.parallelize(rows, 8), "id long, pixels array<float>")
    scored = score(frame, model, {"image": "pixels"}, batch_size=25)

    def hold_midway(batches):
        """Each task hands on its first results, and then waits until the kill is over."""
        for batch in batches:
            yield batch
            (tmp_path / f"{os.getpid()}.worker").touch()
            while not (tmp_path / "killed").exists():
                time.sleep(0.1)
        (tmp_path / f"{pyspark.TaskContext.get().attemptNumber()}.attempt").touch()

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(scored.mapInArrow(hold_midway, scored.schema).collect)
        try:
            wait_for(lambda: job.done() or len(list(tmp_path.glob("*.worker"))) >= 2)
            assert not job.done(), job.exception()
            executors = {executor_of(int(path.stem)) for path in tmp_path.glob("*.worker")}
            assert len(executors) == 2
            os.kill(executors.pop(), signal.SIGKILL)
        finally:
            (tmp_path / "killed").touch()
        results = sorted(job.result())

    assert (tmp_path / "1.attempt").exists(), "a task was run again"
    # Equal batches give equal bits. Another size of batch may round differently.
    expected = [model.run({"image": batch}) for batch in np.split(images, len(images) // 25)]
    assert [row.id for row in results] == list(range(len(images)))
    for name in ("digit", "probabilities"):
        np.testing.assert_array_equal([row[name] for row in results], np.concatenate([own[name] for own in expected]))


def test_a_worker_loads_the_model_once_with_the_task_s_cores(spark, model):
    frame = spark.range(6, numPartitions=6).selectExpr("array_repeat(0.5f, 64) as image")

    def loads(batches):
        from defrost.spark import _loaded

        list(batches)
        for model in _loaded.values():
            row = {"pid": os.getpid(), "model": id(model), "threads": model._running.threads}
            yield pyarrow.RecordBatch.from_pylist([row])

    seen = set()
    for _ in range(2):
        assert score(frame, model).where("digit >= 0").count() == 6
        seen |= set(frame.mapInArrow(loads, "pid long, model long, threads long").collect())
    assert seen and len(seen) == len({row.pid for row in seen})
    assert {row.threads for row in seen} == {1}


def test_columns_nested_arrays_and_nulls_make_inputs(spark, model):
    images = np.load(DIGITS / "inputs.npz")["image"][:3].astype(float)
    names = [f"p{index}" for index in range(64)]
    rows = [(0, images[0].tolist()), (1, None), (2, images[2].tolist())]
    nested = spark.createDataFrame(rows, "id int, image array<array<array<double>>>").coalesce(1)
    assert [row.read for row in score(nested, model, outputs={"digit": "read"}).collect()] == [0, None, 2]
    wide = spark.createDataFrame(images.reshape(3, 64).tolist(), names)
    assert [row.digit for row in score(wide, model, {"image": names}).collect()] == [0, 1, 2]
    with pytest.raises(defrost.InputError, match="no column `image`"):
        score(wide, model)


def parsed(graph, **options):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>' + graph)
    return defrost.load(model.SerializeToString(), **options)


def scores(spark, model, rows):
    frame = spark.createDataFrame([(row,) for row in rows], "x array<float>").coalesce(1)
    return [row.y for row in score(frame, model).collect()]


def test_detections_stay_with_their_row(spark):
    detector = parsed("""g (float[n, 2] x) => (float[m] y) {
        flat = Constant<value_ints = [-1]>()
        all = Reshape(x, flat)
        found = Cast<to = 9>(all)
        y = Compress(all, found)
    }""")
    assert scores(spark, detector, [[1.0, 0.0], [2.0, 3.0], [0.0, 0.0]]) == [[1.0], [2.0, 3.0], []]


@pytest.mark.parametrize("size", ["n", "2"])
def test_a_row_s_score_does_not_depend_on_its_neighbours(spark, size):
    model = parsed(f"""g (float[{size}, 1] x) => (float[{size}, 1] y) {{
        most = ReduceMax(x)
        y = Add(x, most)
    }}""")
    assert scores(spark, model, [[1.0], [2.0], None, [3.0]]) == [[2.0], [4.0], None, [6.0]]


def test_a_fixed_batch_is_filled_up(spark):
    model = parsed("g (float[2, 1] x) => (float[2, 1] y) { y = Neg(x) }")
    assert scores(spark, model, [[1.0], [2.0], [3.0]]) == [[-1.0], [-2.0], [-3.0]]


def test_each_row_draws_its_own_numbers(spark):
    noise = "g (double[n] x) => (double[n] y) { y = RandomUniformLike(x) }"
    frame = spark.range(12, numPartitions=4).selectExpr("0d as x")

    def drawn(model, batch_size=256):
        scored = score(frame, model, batch_size=batch_size).coalesce(2)
        assert scored.columns == ["x", "y"]
        return [row.y for row in scored.collect()]

    assert len({*drawn(parsed(noise)), *drawn(parsed(noise))}) == 24
    seeded = drawn(parsed(noise, seed=1))
    assert len(set(seeded)) == 12
    assert drawn(parsed(noise, seed=1), batch_size=2) == seeded


def test_ml_vectors_are_inputs_and_maps_are_outputs(spark):
    model = parsed("""g (float[n, 3] features) => (seq(map(string, float)) scores) {
        scores = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b", "c"]>(features)
    }""")
    vectors = [Vectors.dense(1, 2, 3), Vectors.sparse(3, {2: 5}), Vectors.sparse(3, {}), Vectors.dense(4, 0, 6), None]
    rows = score(spark.createDataFrame(enumerate(vectors), ["id", "features"]).coalesce(1), model).collect()
    assert [row.features for row in rows] == vectors
    expected = [(1, 2, 3), (0, 0, 5), (0, 0, 0), (4, 0, 6)]
    assert [row.scores for row in rows] == [dict(zip("abc", own, strict=True)) for own in expected] + [None]


def test_decimals_become_the_nearest_floats_or_exact_integers(spark):
    model = parsed("g (double[n] price, int64[n] key) => (double[n] a, int64[n] b) {a = Abs(price) b = Abs(key)}")
    schema = "price decimal(12, 4), key decimal(22, 2)"
    frame = spark.createDataFrame([(Decimal("19.99"), Decimal(2**62 + 1))], schema)
    assert score(frame, model).select("a", "b").collect() == [(19.99, 2**62 + 1)]
    with pytest.raises(Exception, match="a decimal of `key` does not fit int64"):
        score(spark.createDataFrame([(Decimal(1), Decimal("1.5"))], schema), model).collect()
