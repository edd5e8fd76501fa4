"""Versions come and go, and no request notices."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tensorflow as tf
from conftest import CASES, ROOT, wait_for, write_model
from tensorflow_serving.apis import predict_pb2

AVAILABLE = ("AVAILABLE", "OK")
RETIRED = ("END", "OK")
QUICKLY = "--file_system_poll_wait_seconds=0.05"


def write_version(base, number, weights=4):
    """Both of its outputs are its number. The first comes from its weights."""
    graph = f"""g (int64[n] x) => (float[n] a, int64[n] b) {{
        a = Gather(weights, x)
        number = Constant<value_int = {number}>()
        b = Add(x, number)
    }}"""
    path = write_model(base.with_name("staged") / "model.onnx", graph)
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(weights, number, "float32"), "weights"))
    onnx.save(model, path)
    base.mkdir(exist_ok=True)
    path.parent.rename(base / str(number))


def answering(server, model="default"):
    return server.predict({"instances": [0]}, model)[1]["predictions"][0]["b"]


def test_ten_swaps_under_64_connections_fail_no_request_and_keep_no_memory(serve, tmp_path):
    weights = 4_000_000
    write_version(tmp_path / "base", 1, weights)
    server = serve(f"--model_base_path={tmp_path}/base", QUICKLY, "--enable_batching")
    done = threading.Event()

    def over_rest(connection):
        status, answer = server.predict({"inputs": [0, 0]}, connection=connection)
        assert status == 200, answer
        return {*answer["outputs"]["a"], *answer["outputs"]["b"]}

    def over_grpc(_):
        request = predict_pb2.PredictRequest(model_spec={"name": "default"})
        request.inputs["x"].CopyFrom(tf.make_tensor_proto([0], tf.int64))
        response = server.prediction.Predict(request, timeout=60)
        outputs = response.outputs
        return {*outputs["a"].float_val, *outputs["b"].int64_val, response.model_spec.version.value}

    def client(ask):
        connection, seen = server.connect(), [0]
        for _ in range(100_000):
            is_last = done.is_set()
            (version,) = ask(connection)
            assert version >= seen[-1]
            seen.append(version)
            if is_last:
                break
        return set(seen[1:])

    megabytes = []
    with ThreadPoolExecutor(72) as pool:
        clients = [pool.submit(client, ask) for ask in [over_rest] * 64 + [over_grpc] * 8]
        try:
            for number in range(2, 12):
                write_version(tmp_path / "base", number, weights)
                wait_for(lambda number=number: server.states().get(number - 1) == RETIRED)
                megabytes.append(server.megabytes())
        finally:
            done.set()
        assert set().union(*(client.result() for client in clients)) == set(range(1, 12))
    # Each version that stayed would add 16 MB. One may still be finishing its requests.
    assert min(megabytes[-3:]) < max(megabytes[:3]) + 8, megabytes


def test_a_broken_version_is_reported_and_deleting_one_rolls_back(serve, tmp_path):
    base = tmp_path / "base"
    base.mkdir()
    server = serve(f"--model_base_path={base}", QUICKLY)
    assert (server.request("/healthz")[0], server.request("/readyz")[0]) == (200, 503)
    write_version(base, 1)
    wait_for(lambda: server.request("/readyz")[0] == 200)

    write_version(base, 2)
    wait_for(lambda: server.states() == {2: AVAILABLE, 1: RETIRED})
    (base / "3").mkdir()
    (base / "3" / "model.onnx").write_bytes((base / "2" / "model.onnx").read_bytes()[:-20])
    wait_for(lambda: server.states().get(3) == ("END", "DATA_LOSS"))
    assert answering(server) == 2 and server.metric("version_broken") == 1 and "can't load" in server.log.read_text()
    assert str(tmp_path) not in str(server.request("/v1/models/default"))

    shutil.rmtree(base / "2")
    wait_for(lambda: answering(server) == 1)
    shutil.rmtree(base)
    wait_for(lambda: server.log.read_text().count("found no version") >= 2)
    assert answering(server) == 1
    wait_for(lambda: server.metric("version_broken") == 0)


def test_a_version_that_is_overwritten_with_a_broken_one_serves_on_and_says_so(serve, tmp_path):
    base = tmp_path / "base"
    write_version(base, 1)
    server = serve(f"--model_base_path={base}", QUICKLY)
    file = base / "1" / "model.onnx"
    whole = file.read_bytes()
    file.write_bytes(whole[:-20])
    wait_for(lambda: server.states() == {1: ("AVAILABLE", "DATA_LOSS")})
    assert answering(server) == 1 and server.metric("version_broken") == 1
    file.write_bytes(whole)
    wait_for(lambda: server.states() == {1: AVAILABLE})


@pytest.mark.parametrize("model", [CASES / "serving/tfx-taxi/saved_model", ROOT / "testdata/tensorflow/vocabulary"])
def test_a_half_copied_saved_model_waits_until_it_is_whole(serve, tmp_path, model):
    base = tmp_path / "base"
    shutil.copytree(model, base / "1")
    server = serve(f"--model_base_path={base}", QUICKLY)
    for number, part in enumerate(["variables", "assets", "variables/variables.data-00000-of-00001"], 2):
        shutil.copytree(model, tmp_path / "staged")
        (tmp_path / "staged" / part).rename(tmp_path / "late")
        (tmp_path / "staged").rename(base / str(number))
        wait_for(lambda number=number: server.states().get(number, ("LOADING",))[0] != "LOADING")
        assert server.states()[number][0] == "END" and server.states()[number - 1] == AVAILABLE, part
        (tmp_path / "late").rename(base / str(number) / part)
        wait_for(lambda number=number: server.states()[number] == AVAILABLE)


def test_the_configuration_chooses_versions_and_labels_and_may_change(serve, tmp_path):
    for number in [1, 2, 3]:
        write_version(tmp_path / "base", number)

    def configure(stable, others=""):
        (tmp_path / "new.config").write_text(f"""model_config_list {{
          config {{
            name: "labelled"  # a comment
            base_path: '{tmp_path}/base'
            model_platform: "tensorflow"
            model_version_policy {{ specific {{ versions: {stable} versions: 3 }} }}
            version_labels {{ key: "stable" value: {stable} }}
          }}
          {others}
        }}""")
        (tmp_path / "new.config").replace(tmp_path / "models.config")

    configure(1, f'config: {{ name: "all", base_path: "{tmp_path}/base", model_version_policy: {{ all: {{}} }} }}')
    server = serve(f"--model_config_file={tmp_path}/models.config", "--model_config_file_poll_wait_seconds=0.05")
    assert server.states("labelled") == {3: AVAILABLE, 1: AVAILABLE} and len(server.states("all")) == 3
    assert [answering(server, name) for name in ["labelled", "labelled/labels/stable", "all/versions/2"]] == [3, 1, 2]
    request = predict_pb2.PredictRequest(model_spec={"name": "labelled", "version_label": "stable"})
    request.inputs["x"].CopyFrom(tf.make_tensor_proto([0], tf.int64))
    assert server.prediction.Predict(request, timeout=60).model_spec.version.value == 1

    configure(2)
    wait_for(lambda: answering(server, "labelled/labels/stable") == 2 and not server.states("all"))
    configure("one")
    wait_for(lambda: "the old configuration stays" in server.log.read_text())
    assert answering(server, "labelled/labels/stable") == 2
