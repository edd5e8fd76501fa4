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
