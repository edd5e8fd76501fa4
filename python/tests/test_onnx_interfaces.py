import queue
import subprocess
import sys
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import defrost
import defrost.backend


def everyday_calls(ort, path, images):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = 1, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    session = ort.InferenceSession(path, sess_options=options, providers=["CPUExecutionProvider"])
    ports = [(port.name, port.type, port.shape[1:]) for port in session.get_inputs() + session.get_outputs()]
    feed = {session.get_inputs()[0].name: images}
    return ports, session.get_providers(), session.run(None, feed) + session.run(["digit", "digit"], input_feed=feed)


@pytest.mark.parametrize("name", ["onnx/model.onnx", "tensorflow/model.pb"])
def test_a_session_answers_as_onnx_runtime_does(digits, images, name):
    *expected, expected_values = everyday_calls(onnxruntime, digits / "onnx" / "model.onnx", images)
    *got, values = everyday_calls(defrost, digits / name, images)
    assert got == expected
    for value, reference in zip(values, expected_values, strict=True):
        np.testing.assert_allclose(value, reference, atol=1e-5, strict=True)


def test_classical_models_give_what_onnx_runtime_gives(parse):
    model = parse("""g (float[n, 2] x, string[n] s) => (seq(map(string, float)) y, string[n] t) {
        y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(x)
        t = Identity(s)
    }""")
    feed = {"x": np.float32([[0.25, 0.75]]), "s": np.array(["é"], object)}
    np.testing.assert_equal(*(ort.InferenceSession(model).run(None, feed) for ort in (defrost, onnxruntime)))


def test_another_provider_is_warned_of_and_a_run_can_be_terminated(endless):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = defrost.InferenceSession(endless, providers=[("CUDAExecutionProvider", {"device_id": 0})])
    options = defrost.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    pytest.raises(defrost.CancelledError, session.run, None, {"n": 2**62}, options)


def test_the_backend_runs_models_and_nodes(digits, images):
    prepared = defrost.backend.prepare(onnx.load(digits / "onnx" / "model.onnx"))
    for inputs in [images, [images], {"image": images}]:
        outputs = prepared.run(inputs)
        assert outputs[1].tolist() == outputs["digit"].tolist() == list(range(10))
    clip = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert defrost.backend.run_node(clip, [np.float32([1, 5]), np.float32(2)])[0].tolist() == [1, 2]
    assert defrost.backend.supports_device("CPU") and not defrost.backend.supports_device("CUDA:0")


@pytest.fixture
def described(parse):
    model = onnx.load_from_string(
        parse("""main (float[n, 2] x, int64[3] unused, float[2] w = {1, 2}) => (float[n, width] y, float[?, ?] z) {
            y = Mul(x, w)
            z = Concat<axis = 1>(y, y)
        }""")
    )
    model.producer_name, model.domain, model.model_version, model.doc_string = "maker", "org.example", 7, "about"
    onnx.helper.set_model_props(model, {"labels": "a\nb"})
    return model.SerializeToString()


def test_a_session_describes_itself_as_onnx_runtime_does(described):
    def description(ort):
        session = ort.InferenceSession(described, disabled_optimizers=["Nothing"], enable_fallback=0)
        session.set_providers(["CPUExecutionProvider"])
        lists = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
        options = session.get_session_options()
        return (
            [[(port.name, port.type, port.shape) for port in ports] for ports in lists],
            [getattr(session.get_modelmeta(), name) for name in vars(defrost.ModelMetadata())],
            {name: int(value) if hasattr(value, "name") else value for name, value in readable(options)},
            session.get_provider_options(),
        )

    def readable(options):
        return [(name, getattr(options, name)) for name in defrost.SessionOptions.__annotations__]

    assert description(defrost) == description(onnxruntime)


@pytest.mark.parametrize("ort", [defrost, onnxruntime])
def test_bound_memory_is_read_and_written_by_each_run(ort, described):
    session = ort.InferenceSession(described)
    x, y = np.float32([[1, 1]]), np.zeros((1, 2), "float32")
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("unused", np.zeros(3, "int64"))
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x += 2
    session.run_with_iobinding(binding)
    assert y.tolist() == [[3, 6]]
    assert [array.tolist() for array in binding.copy_outputs_to_cpu()] == [[[3, 6, 3, 6]], [[3, 6]]]
    z = binding.get_outputs()[0]
    assert (z.shape(), z.data_type(), z.element_type(), z.device_name()) == ([1, 4], "tensor(float)", 1, "cpu")

    value = ort.OrtValue.ortvalue_from_numpy(x)
    value.update_inplace(np.float32([[5, 5]]))
    feed = {"x": value, "unused": ort.OrtValue.ortvalue_from_shape_and_type([3], np.int64)}
    assert session.run_with_ort_values(["y"], feed)[0].numpy().tolist() == [[5, 10]]
    assert session.run(["y"], feed)[0].tolist() == [[5, 10]] and value.data_ptr() == x.ctypes.data


def test_what_would_not_be_honoured_is_refused(described):
    options = defrost.SessionOptions()
    pytest.raises(defrost.UnsupportedError, options.add_initializer, "w", None)
    options.optimized_model_filepath = "optimized.onnx"
    pytest.raises(defrost.UnsupportedError, defrost.InferenceSession, described, options)

    session = defrost.InferenceSession(described)
    binding = session.io_binding()
    pytest.raises(defrost.UnsupportedError, binding.bind_output, "y", "cuda")
    binding.bind_cpu_input("x", np.ones((2, 2), "float32"))
    binding.bind_ortvalue_output("y", defrost.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32))
    with pytest.raises(defrost.InputError, match="does not fit a buffer"):
        session.run_with_iobinding(binding)


def test_a_run_in_the_background_calls_back(described):
    answers = queue.Queue()
    session = defrost.InferenceSession(described)
    for feed in [{"x": np.float32([[1, 1]])}, {}]:
        session.run_async(["y"], feed, lambda *answer: answers.put(answer), "mine")
        results, user_data, error = answers.get(timeout=60)
        assert ([y.tolist() for y in results], user_data, bool(error)) == ([[[1, 2]]] * len(feed), "mine", not feed)


def test_a_run_in_the_background_calls_back_after_any_error(described):
    answers = queue.Queue()
    session = defrost.InferenceSession(described)
    session.run_async(["y"], {0: np.float32([[1, 1]])}, lambda *answer: answers.put(answer), "mine")
    results, user_data, error = answers.get(timeout=60)
    assert (results, user_data) == ([], "mine") and error


@pytest.mark.parametrize("ort", [defrost, onnxruntime])
def test_an_output_that_is_listed_twice_comes_twice(ort, parse):
    graph = "g (float[1] x) => (float[1] y, float[1] y, float[1] z) { y = Neg(x) z = Abs(x) }"
    results = ort.InferenceSession(parse(graph)).run(None, {"x": np.float32([1])})
    assert [result.item() for result in results] == [-1, -1, 1]


def test_later_imports_of_onnx_runtime_give_defrost():
    program = """
import importlib.util, defrost
defrost.replace_onnxruntime()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
assert onnxruntime.InferenceSession is defrost.InferenceSession and importlib.util.find_spec("onnxruntime")
try:
    onnxruntime.InferenceSession("missing.onnx")
except NoSuchFile:
    print("caught")
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "caught\n"


def test_the_engine_s_warnings_are_python_s(parse):
    model = defrost.load(parse("g (float[1] x) => (y) { y = Relu<colour = 1>(x) }"))
    with pytest.warns(defrost.ModelWarning, match="colour"):
        assert model.run({"x": [-1.0]})["y"].tolist() == [0]
