"""TensorFlow Serving's clients get the references' values, in the forms that they expect."""

import base64
import gzip
import json
import math
import shutil

import grpc
import numpy as np
import pytest
import tensorflow as tf
from conftest import CASES, ROOT
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_management_pb2,
    predict_pb2,
    regression_pb2,
)

TAXI = CASES / "serving" / "tfx-taxi"


def case(folder):
    inputs, expected = (dict(np.load(folder / f"{name}.npz")) for name in ("inputs", "expected"))
    return inputs, expected


def predict_request(inputs, signature="", name="default"):
    request = predict_pb2.PredictRequest(model_spec={"name": name, "signature_name": signature})
    for key, value in inputs.items():
        request.inputs[key].CopyFrom(value if hasattr(value, "tensor_content") else tf.make_tensor_proto(value))
    return request


def as_json(array):
    if array.dtype.kind == "S":
        return [{"b64": base64.b64encode(string).decode()} for string in array]
    return array.tolist()


def assert_close(got, expected):
    assert sorted(got) == sorted(expected)
    for name, reference in expected.items():
        if reference.dtype.kind == "f":
            np.testing.assert_allclose(np.array(got[name]), reference, rtol=1e-3, atol=1e-4)
        else:
            np.testing.assert_array_equal(np.array(got[name]).astype(reference.dtype), reference)


def refusal(method, request):
    with pytest.raises(grpc.RpcError) as raised:
        method(request, timeout=60)
    return raised.value.code(), raised.value.details()


def taxi_examples():
    return [tf.train.Example.FromString(bytes(record)) for record in case(TAXI)[0]["inputs"]]


@pytest.mark.parametrize(
    ("folder", "model"),
    [
        (TAXI, "saved_model"),
        (CASES / "serving" / "detector", "saved_model"),
        (ROOT / "testdata" / "digits" / "onnx", "model.onnx"),
        (ROOT / "testdata" / "digits" / "tensorflow", "model.pb"),
    ],
    ids=["tf.Example", "JPEG", "ONNX", "frozen"],
)
def test_predict_gives_the_references_in_all_three_forms(serve, folder, model):
    server = serve(folder / model, "--enable_batching")
    inputs, expected = case(folder)
    ((name, value),) = inputs.items()
    listed = as_json(value)

    response = server.prediction.Predict(predict_request({name: value}), timeout=60)
    assert_close({key: tf.make_ndarray(tensor) for key, tensor in response.outputs.items()}, expected)
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("default", 1, "serving_default")
    for body in [listed, {name: listed}]:
        assert_close(server.predict({"inputs": body})[1]["outputs"], expected)
    for instances in [listed, [{name: row} for row in listed]]:
        rows = server.predict({"instances": instances})[1]["predictions"]
        assert_close({key: [row[key] for row in rows] for key in rows[0]}, expected)


def test_classify_and_regress_take_examples_and_a_context(serve, tmp_path):
    shutil.copytree(TAXI / "saved_model", tmp_path / "taxi" / "0017")
    server = serve("--model_name=taxi", f"--model_base_path={tmp_path}/taxi")
    examples, scores = taxi_examples(), case(TAXI)[1]["scores"]

    request = classification_pb2.ClassificationRequest(model_spec={"name": "taxi", "version": {"value": 17}})
    request.input.example_list.examples.extend(examples)
    rows = server.prediction.Classify(request, timeout=60).result.classifications
    assert [own.label for own in rows[0].classes] == ["0", "1"]
    np.testing.assert_allclose([[own.score for own in row.classes] for row in rows], scores, atol=1e-5)

    # An example's own features win over the context's.
    request = regression_pb2.RegressionRequest(model_spec={"name": "taxi", "signature_name": "regression"})
    request.input.example_list_with_context.context.CopyFrom(examples[0])
    request.input.example_list_with_context.examples.extend([tf.train.Example(), examples[1]])
    values = [own.value for own in server.prediction.Regress(request, timeout=60).result.regressions]
    np.testing.assert_allclose(values, scores[:2, 1], atol=1e-5)

    def features(example):
        lists = {
            name: getattr(own, own.WhichOneof("kind") or "int64_list") for name, own in example.features.feature.items()
        }
        return {
            name: [item.decode() if isinstance(item, bytes) else item for item in own.value]
            for name, own in lists.items()
        }

    results = server.request("/v1/models/taxi:classify", {"examples": list(map(features, examples))})[1]["results"]
    assert [label for label, _ in results[0]] == ["0", "1"]
    np.testing.assert_allclose([[score for _, score in row] for row in results], scores, atol=1e-5)
    body = {"context": features(examples[0]), "examples": [{}, features(examples[1])], "signature_name": "regression"}
    np.testing.assert_allclose(
        server.request("/v1/models/taxi/versions/17:regress", body)[1]["results"], values, atol=1e-6
    )
    status, answer = server.request("/v1/models/taxi:regress", {"examples": [{}]})
    assert (status, answer) == (400, {"error": "the signature `serving_default` has no output `outputs`"})


def test_classify_finds_its_outputs_in_any_order(serve_graph):
    server = serve_graph("""g (string[n] inputs) => (float[1, 2] scores, string[1, 2] classes) {
        scores = Constant<value = float[1, 2] {0.25, 0.75}>()
        classes = Constant<value = string[1, 2] {"a", "b"}>()
    }""")
    answer = server.request("/v1/models/default:classify", {"examples": [{}]})
    assert answer == (200, {"results": [[["a", 0.25], ["b", 0.75]]]})


def test_metadata_and_status_have_tensorflow_serving_s_form(serve):
    server = serve(TAXI / "saved_model")
    saved = SavedModel.FromString((TAXI / "saved_model" / "saved_model.pb").read_bytes()).meta_graphs[0].signature_def
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": "default"}, metadata_field=["signature_def"]
    )
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert server.prediction.GetModelMetadata(request, timeout=60).metadata["signature_def"].Unpack(signatures)
    assert dict(signatures.signature_def) == dict(saved)

    metadata = server.request("/v1/models/default/versions/1/metadata")[1]
    assert metadata["model_spec"] == {"name": "default", "signature_name": "", "version": "1"}
    regression = metadata["metadata"]["signature_def"]["signature_def"]["regression"]
    assert regression["method_name"] == "tensorflow/serving/regress"
    assert regression["inputs"]["inputs"] == {
        "dtype": "DT_STRING",
        "tensor_shape": {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False},
        "name": saved["regression"].inputs["inputs"].name,
    }

    available = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert server.request("/v1/models/default") == (200, {"model_version_status": [available]})
    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "default"})
    (status,) = server.models.GetModelStatus(request, timeout=60).model_version_status
    assert (status.version, status.state) == (1, status.AVAILABLE)
    assert server.request("/healthz")[0] == server.request("/readyz")[0] == 200
    assert server.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == b"\x08\x01"


TYPES = {"float": "float32", "double": "float64", "float16": "float16", "bool": "bool"}
TYPES |= {name: name for name in ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]}


def test_every_type_passes_whole(serve_graph):
    inputs, outputs = (", ".join(f"{kind}[n] {side}_{kind}" for kind in TYPES) for side in "xy")
    server = serve_graph(
        f"g ({inputs}) => ({outputs}) {{ {' '.join(f'y_{kind} = Identity(x_{kind})' for kind in TYPES)} }}"
    )

    def extremes(dtype):
        info = np.finfo if "float" in dtype else np.iinfo
        return np.array([True, False] if dtype == "bool" else [info(dtype).min, info(dtype).max], dtype)

    arrays = {f"x_{kind}": extremes(dtype) for kind, dtype in TYPES.items()}
    answers = server.predict({"inputs": {name: array.tolist() for name, array in arrays.items()}})[1]["outputs"]
    outputs = server.prediction.Predict(predict_request(arrays), timeout=60).outputs
    # What came back has its values in lists, and not packed.
    again = server.prediction.Predict(
        predict_request({"x" + name[1:]: own for name, own in outputs.items()}), timeout=60
    )
    for name, array in arrays.items():
        np.testing.assert_array_equal(np.array(answers["y" + name[1:]], array.dtype), array)
        np.testing.assert_array_equal(tf.make_ndarray(again.outputs["y" + name[1:]]), array, strict=True)
    assert not outputs["y_float"].tensor_content and len(outputs["y_float"].float_val) == 2


def test_nan_bytes_defaults_and_unused_inputs(serve_graph):
    server = serve_graph("""g (float[n] x, string[n] s, float[1] unused, float[1] scale = {2})
        => (float[n] y, string[n] text, string[n] raw_bytes) {
        y = Mul(x, scale) text = Identity(s) raw_bytes = Identity(s) }""")
    body = b'{"inputs": {"x": [NaN, -Infinity, 1], "s": ["\\u00e9\\n", {"b64": "_w"}, ""], "unused": [0]}}'
    outputs = server.predict(gzip.compress(body), headers={"Content-Encoding": "gzip"})[1]["outputs"]
    assert math.isnan(outputs["y"][0]) and json.dumps(outputs["y"][1:]) == "[-Infinity, 2.0]"
    assert outputs["text"] == ["é\n", {"b64": "/w=="}, ""]
    assert outputs["raw_bytes"] == [{"b64": "w6kK"}, {"b64": "/w=="}, {"b64": ""}]

    # One value stands for all.
    request = predict_request({"x": tf.make_tensor_proto(1.5, shape=[3]), "s": [b"a"] * 3, "scale": np.float32([4])})
    request.output_filter.append("y")
    outputs = server.prediction.Predict(request, timeout=60, compression=grpc.Compression.Gzip).outputs
    assert {name: list(own.float_val) for name, own in outputs.items()} == {"y": [6, 6, 6]}


def test_a_classifier_s_maps_are_objects(serve_graph):
    graph = "g (float[n, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 7]>(x) }"
    server = serve_graph(graph, "--enable_batching=true")
    assert server.predict({"instances": [[0.25, 0.75]]}) == (200, {"predictions": [{"3": 0.25, "7": 0.75}]})


def test_signatures_share_variables_and_servers_draw_their_own_numbers(serve, serve_graph):
    server = serve(ROOT / "testdata" / "tensorflow" / "vocabulary")
    assert server.predict({"inputs": ["water"]})[1] == {"outputs": {"calls": 41, "ids": [1]}}
    assert server.predict({"inputs": {}, "signature_name": "peek"})[1] == {"outputs": 41}

    servers = [serve_graph("g (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }") for _ in range(2)]
    draws = [tuple(own.predict({"inputs": [0, 0]})[1]["outputs"]) for own in servers * 2]
    assert len(set(draws)) == 4


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "JSON Parse error"),
        (b'{"instances": [[1, 2]]} x', "trailing"),
        (b'{"instances": ' + b"[" * 100_000, "recursion limit"),
        (b'{"instances": ' + b"[" * 50 + b"]" * 50 + b"}", "over 32 axes"),
        ([], "must be an object"),
        ({}, "either `instances` or `inputs`"),
        ({"instances": []}, "is empty"),
        ({"instances": [[1, 2], [3]]}, "an array has 1 items"),
        ({"instances": [[1, 2], 3]}, "equally deep"),
        ({"instances": [[1, 2, 3]]}, "[n, 2]"),
        ({"instances": [[1.5, 2]]}, "1.5 is no integer"),
        ({"instances": [[128, 2]]}, "128 is no integer that fits"),
        ({"instances": [["1", None]]}, "expected a number"),
        ({"inputs": {"inner": [[1, 2]]}}, "no input `inner`"),
        ({"inputs": {}}, "`x` is missing"),
        ({"inputs": [[1, 2]], "signature_name": "other"}, "no signature `other`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_the_error_object(serve_graph, tmp_path, body, cause):
    server = serve_graph("g (int8[n, 2] x) => (int8[n, 2] y) { inner = Neg(x) y = Abs(inner) }")
    status, answer = server.predict(body)
    assert status == 400 and cause in answer["error"] and str(tmp_path) not in answer["error"]
    assert server.predict({"instances": [[-1, 2]]}) == (200, {"predictions": [[1, 2]]})


def test_unknown_names_are_refused_and_stay_text_in_the_log(serve_graph):
    server = serve_graph("g (float[n] x) => (float[n] y) { y = Neg(x) }", "--verbose")
    code = grpc.StatusCode
    assert server.predict({}, "other") == (404, {"error": "Servable not found for request: Latest(other)"})
    assert server.predict({}, "default/versions/2")[0] == server.request("/v1/models/..%2F..%2Fetc")[0] == 404
    assert server.predict({}, "default/labels/new")[0] == server.request("/v1/models/default:predict")[0] == 400
    assert refusal(server.prediction.Predict, predict_request({}, name="a\n\x1b[2Jb" * 9999))[0] == code.NOT_FOUND
    assert refusal(server.prediction.Predict, predict_request({"x": [1]}))[0] == code.INVALID_ARGUMENT
    misplaced = tf.make_tensor_proto([1], shape=[1])
    misplaced.dtype = tf.float32.as_datatype_enum
    assert "not in the list for DT_FLOAT" in refusal(server.prediction.Predict, predict_request({"x": misplaced}))[1]
    reload = model_management_pb2.ReloadConfigRequest()
    assert refusal(server.models.HandleReloadConfigRequest, reload)[0] == code.UNIMPLEMENTED
    assert server.predict({"inputs": {"x\r\n\x07": 1}})[0] == 400

    log = server.log.read_text()
    assert "[2Jb" in log and all(line.isprintable() and line[0].isdigit() for line in log.splitlines())
    metrics = server.request("/monitoring/prometheus/metrics")[1]
    assert 'defrost_requests_total{model="default",method="Predict",status="InvalidArgument"} 3' in metrics
    assert "other" not in metrics
