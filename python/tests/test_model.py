import gc
import multiprocessing
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import defrost

FOR_EVER = {"n": 2**62}


@pytest.mark.parametrize("name", ["tensorflow/model.pb", "onnx/model.onnx"])
@pytest.mark.parametrize("read", [Path, str, Path.read_bytes])
def test_a_model_loads_from_a_path_or_bytes(digits, images, name, read):
    outputs = defrost.load(read(digits / name)).run({"image": images})
    assert list(outputs) == ["probabilities", "digit"]
    assert outputs["digit"].tolist() == list(range(10))
    expected = np.load((digits / name).with_name("expected.npz"))["probabilities"]
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-5)


def test_ports_have_types_and_named_sizes(parse):
    graph = "g (float[batch, ?, 3] x, seq(int64[2]) s) => (y, z) { y = Neg(x) z = SequenceLength(s) }"
    model = defrost.load(parse(graph))
    assert model.inputs == (
        defrost.Port("x", "float32", ("batch", None, 3)),
        defrost.Port("s", "sequence", None, item_types=("int64",)),
    )
    assert model.outputs[1] == defrost.Port("z", "int64", ())


TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"


@pytest.mark.parametrize("dtype", [*TYPES.split(), ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3), (300, 100)])
def test_every_type_passes_through(parse, dtype, shape):
    kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))).lower()
    x = np.asarray(np.random.default_rng(0).integers(-4, 4, shape)).astype(dtype)
    y = defrost.load(parse(f"g ({kind}[] x) => (y) {{ y = Identity(x) }}")).run({"x": x})["y"]
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_any_layout_and_plain_lists_are_read(parse):
    model = defrost.load(parse("g (float[n, m] x) => (y) { y = Neg(x) }"))
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(3, 4)
    for value in [x.T, x[::-1, ::2], x.astype(">f4"), unaligned, np.broadcast_to(x[0], (2, 4)), x.tolist(), [[1, 2]]]:
        assert model.run({"x": value}, "y")["y"].tolist() == (-np.array(value)).tolist()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([1.5], "1.5 of `x` does not fit int32"),
        ([2**40], "does not fit int32"),
        ([[1], [2, 3]], "no array"),
        (["a"], "wants int32"),
        (None, "wants int32"),
        (np.array([1], np.int64), r"wants int32 \[n\], but is given int64 \[1\]"),
    ],
)
def test_values_are_never_changed_to_fit(parse, value, cause):
    with pytest.raises(defrost.InputError, match=cause):
        defrost.load(parse("g (int32[n] x) => (y) { y = Neg(x) }")).run({"x": value})


def test_strings_and_containers_are_python_values(parse):
    def passed(kind, value):
        return defrost.load(parse(f"g ({kind} x) => (y) {{ y = Identity(x) }}")).run({"x": value})["y"]

    for value in [["é", ""], np.array(["é", ""]), np.array(["é".encode(), b""])]:
        assert passed("string[n]", value).tolist() == ["é", ""]
    assert passed("string", b"\xff\0").item().encode(errors="surrogateescape") == b"\xff\0"
    assert [item.tolist() for item in passed("seq(float[n])", [[1, 2], np.float32([3])])] == [[1, 2], [3]]
    assert passed("optional(float[n])", None) is None
    assert passed("optional(seq(float[n]))", [[4]])[0].tolist() == [4]
    assert passed("seq(map(string, float))", [{"cat": 0.5}]) == [{"cat": 0.5}]


def test_a_large_output_is_not_copied_and_belongs_to_the_caller(parse):
    model = defrost.load(parse("g (float[n] x) => (y, z, x) { y = Neg(x) z = Identity(y) }"))
    x = np.ones(100_000, np.float32)
    first = model.run({"x": x})
    assert not first["y"].flags.owndata
    first["y"][:], first["x"][:] = 7, 8
    assert (model.run({"x": 2 * x})["y"] == -2).all()
    del model
    gc.collect()
    assert [set(array.tolist()) for array in (first["y"], first["z"], x)] == [{7}, {-1}, {1}]


def test_errors_have_classes_and_hints(parse, model, images, tmp_path):
    with pytest.raises(defrost.FileError, match="none.pb") as caught:
        defrost.load(tmp_path / "none.pb")
    assert isinstance(caught.value, OSError)
    with pytest.raises(defrost.InvalidModelError):
        defrost.load(b"no model")
    with pytest.raises(defrost.UnsupportedError, match="Imagined"):
        defrost.load(parse("g (float x) => (y) { y = Imagined(x) }")).run({"x": 1})
    with pytest.raises(ValueError, match="batch axis") as caught:
        model.run({"image": images[0]})
    assert pickle.loads(pickle.dumps(caught.value)).hint == "the batch axis seems to be missing"
    growing = parse("g (int64[1] n) => (y) { y = ConstantOfShape(n) }")
    with pytest.raises(defrost.LimitError, match=r"Limits\.tensor"):
        defrost.load(growing, limits=defrost.Limits(tensor=1000)).run({"n": [1000]})


def test_threads_share_a_model(model, images):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda index: model.run({"image": images[index % 10 :]})["digit"][0], range(40))
    assert list(results) == list(range(10)) * 4


def test_another_thread_runs_meanwhile_and_can_cancel(endless):
    model, token = defrost.load(endless), defrost.Cancellation()
    threading.Timer(0.1, token.cancel).start()
    with pytest.raises(defrost.CancelledError):
        model.run(FOR_EVER, cancellation=token)
    assert model.run({"n": 1})["y"] == 1


def test_a_run_times_out(endless):
    with pytest.raises(defrost.TimedOutError):
        defrost.load(endless).with_options(timeout=0.05).run(FOR_EVER)


def test_ctrl_c_stops_a_run(endless):
    # A background job starts with the signal ignored, and the run would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model = defrost.load(endless)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.run(FOR_EVER)
    assert model.run({"n": 1})["y"] == 1


def test_gradients_follow_the_formula(parse):
    model = defrost.load(parse("g (float[n] x, float[n] w) => (y) { s = Mul(x, x) y = Mul(s, w) }"))
    inputs = {"x": [1, 3], "w": [2, 5]}
    assert {name: value.tolist() for name, value in model.grad(inputs, "y", ["x", "w"]).items()} == {
        "x": [4, 30],
        "w": [1, 9],
    }
    assert model.grad(inputs, "y", "s", upstream=[10, 0])["s"].tolist() == [20, 0]


def test_compare_names_the_diverging_node(parse):
    text = "g (float[n] x) => (y) {{ a = Neg(x) [middle] b = LeakyRelu<alpha = {}>(a) y = Exp(b) }}"
    right, wrong, inputs = defrost.load(parse(text.format(0.1))), defrost.load(parse(text.format(0.2))), {"x": [1, -2]}
    expected = right.run(inputs, ["a", "b", "y"])
    assert defrost.compare(right, inputs, expected).passed == 3
    assert defrost.compare(right, inputs, against="float64") and defrost.compare(right, inputs, against="unoptimized")
    for found in [defrost.compare(wrong, inputs, expected), defrost.compare(wrong, inputs, against=right)]:
        assert not found and found.first_divergence["node"] == "middle"
        assert "`middle` (LeakyRelu)" in str(found)
    assert defrost.compare(wrong, inputs, expected, atol=0.2)
    with pytest.raises(defrost.InputError, match="nothing to compare"):
        defrost.compare(right, inputs)


def test_a_pickle_holds_the_model_and_its_options(digits, images, endless, tmp_path):
    shutil.copytree(digits.parent / "tensorflow" / "vocabulary", tmp_path / "files" / "saved")
    shutil.copy(digits / "tensorflow" / "model.pb", tmp_path / "files")
    frozen, saved = defrost.load(tmp_path / "files" / "model.pb"), defrost.load(tmp_path / "files" / "saved")
    words = {saved.inputs[0].name: ["frost", "unknown"]}
    expected, pickled = saved.run(words), pickle.dumps([frozen, saved, defrost.load(endless, timeout=0.01)])
    shutil.rmtree(tmp_path / "files")
    frozen, saved, timed = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    gc.collect()
    assert frozen.run({"image": images})["digit"].tolist() == list(range(10))
    np.testing.assert_equal(saved.run(words), expected)
    pytest.raises(defrost.TimedOutError, timed.run, FOR_EVER)


def test_lists_keep_large_integers_and_last_zeros(parse):
    model = defrost.load(parse("g (uint64[2] x) => (uint64[2] y) { y = Identity(x) }"))
    assert model.run({"x": [2**63 + 1, 1]})["y"].tolist() == [2**63 + 1, 1]
    pytest.raises(defrost.InputError, model.run, {"x": [2**63 + 1, 0.5]})
    model = defrost.load(parse("g (string[1] x) => (string[1] y) { y = Identity(x) }"))
    assert model.run({"x": ["a\0"]})["y"].tolist() == ["a\0"]
    assert defrost.compare(model, {"x": ["a\0"]}, {"y": ["a\0"]})
    assert not defrost.compare(model, {"x": ["a\0"]}, {"y": ["a"]})


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", [name for name in multiprocessing.get_all_start_methods() if name != "forkserver"])
def test_worker_processes_run_a_model_whose_threads_have_started(model, images, method):
    model, inputs = model.with_options(threads=2), {"image": np.tile(images, (20, 1, 1, 1))}
    expected = model.run(inputs)
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_equal(pool.apply_async(model.run, [inputs]).get(timeout=120), expected)


def test_the_command_is_installed(digits):
    case, command = digits / "tensorflow", Path(sys.executable).with_name("defrost")
    arguments = [command, "run", case / "model.pb", "--inputs", case / "inputs.npz", "-o", "digit"]
    assert "0 1 2 3 4 5 6 7 8 9" in subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    assert subprocess.run([command, "run", "none.pb"], capture_output=True).returncode == 2


def test_the_manual_s_examples_run(digits, monkeypatch):
    monkeypatch.chdir(digits.parents[1])
    examples = Path("docs/python.md").read_text().split("```python\n")[1:]
    assert examples
    for example in examples:
        exec(example.partition("```")[0], {})
