"""Batching, the limits, and clients that are slow or gone."""

import gzip
import json
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import tensorflow as tf
from conftest import COUNTER, FOREVER, LOOPBACK, wait_for
from tensorflow_serving.apis import classification_pb2, predict_pb2

LOOKUP = """g (int64[n] x) => (string[n] y) {
    words = Constant<value = string[4] {"a", "b", "c", "d"}>()
    y = Gather(words, x)
}"""


def batching(tmp_path, size):
    """Flags under which a batch runs only when it is full."""
    parameters = f"max_batch_size {{ value: {size} }} batch_timeout_micros {{ value: 50000000 }} allowed_batch_sizes: 4"
    (tmp_path / "batching.config").write_text(parameters)
    return "--enable_batching", f"--batching_parameters_file={tmp_path}/batching.config"


def together(server, bodies):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(server.predict, bodies))


def start(server, body):
    """Sends a request, and gives its connection without waiting for the answer."""
    connection = server.connect()
    connection.request("POST", "/v1/models/default:predict", json.dumps(body))
    return connection


def grpc_request(name, value):
    request = predict_pb2.PredictRequest(model_spec={"name": "default"})
    request.inputs[name].CopyFrom(value)
    return request


def test_requests_are_joined_and_a_bad_one_fails_alone(serve_graph, tmp_path):
    server = serve_graph(LOOKUP, *batching(tmp_path, 4))
    answers = together(server, [{"instances": rows} for rows in [[0], [3, 1], [2]]])
    assert [answer["predictions"] for _, answer in answers] == [["a"], ["d", "b"], ["c"]]
    assert (server.metric("batch_requests_count"), server.metric("batch_requests_sum")) == (1, 3)
    answers = together(server, [{"instances": [row]} for row in [0, 99, 1, 2]])
    assert [answer.get("predictions", status) for status, answer in answers] == [["a"], 400, ["b"], ["c"]]


def test_requests_are_not_joined_if_the_graph_mixes_their_rows(serve_graph, tmp_path):
    server = serve_graph("g (float[n] x) => (float[n] y) { y = Softmax<axis = 0>(x) }", *batching(tmp_path, 2))
    assert together(server, [{"instances": [1]}] * 2) == [(200, {"predictions": [1.0]})] * 2
    assert "one by one" in server.log.read_text() and server.metric("batch_requests_count") == 0


def test_at_ten_times_its_capacity_the_server_refuses_and_recovers(serve_graph):
    server = serve_graph(COUNTER, "--threads=2", "--max_queue=4")
    held = [start(server, FOREVER) for _ in range(6)]
    wait_for(lambda: server.metric("requests_under_way") == 6)
    # These are answered while no core is free, so they did not wait for one.
    assert Counter(status for status, _ in together(server, [{"inputs": 1}] * 60)) == {503: 60}
    with pytest.raises(grpc.RpcError) as raised:
        server.prediction.Predict(grpc_request("n", tf.make_tensor_proto(1, tf.int64)), timeout=60)
    assert raised.value.code() == grpc.StatusCode.UNAVAILABLE
    assert server.request("/healthz")[0] == server.request("/v1/models/default")[0] == 200

    for connection in held:
        connection.close()
    wait_for(lambda: server.metric("requests_under_way") == 0)
    assert together(server, [{"inputs": 1}] * 6) == [(200, {"outputs": 1.0})] * 6


def test_a_long_run_does_not_keep_all_cores(serve_graph):
    server = serve_graph(COUNTER, "--threads=2")
    endless = start(server, FOREVER)
    wait_for(lambda: server.metric("requests_under_way") == 1)
    assert server.predict({"inputs": 1})[0] == 200 and server.metric("requests_under_way") == 1
    endless.close()


def test_a_client_s_deadline_stops_its_run(serve_graph):
    server = serve_graph(COUNTER, "--threads=1", "--timeout_in_ms=600000")
    with pytest.raises(grpc.RpcError):
        server.prediction.Predict(grpc_request("n", tf.make_tensor_proto(2**62, tf.int64)), timeout=0.3)
    assert server.predict({"inputs": 1})[0] == 200


def test_slow_runs_and_slow_bodies_are_cut_off_and_hold_no_core(serve_graph):
    server = serve_graph(COUNTER, "--threads=1", "--max_queue=0", "--rest_api_timeout_in_ms=1500")
    slow = [socket.create_connection((LOOPBACK, server.rest_port), timeout=60) for _ in range(8)]
    for connection in slow:
        connection.sendall(b"POST /v1/models/default:predict HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{")
    assert server.predict({"inputs": 1})[0] == 200
    assert server.predict(FOREVER) == (503, {"error": "the request took longer than 1.5s"})
    assert server.predict({"inputs": 1})[0] == 200
    for connection in slow:
        assert connection.recv(12) == b"HTTP/1.1 408"
        connection.close()


def test_a_client_that_does_not_read_its_answer_is_dropped(serve_graph):
    word = "w" * 100_000
    graph = f'g (int64[1] n) => (string[m] y) {{ word = Constant<value = string {{"{word}"}}>() y = Expand(word, n) }}'
    server = serve_graph(graph, "--timeout_in_ms=10000", "--verbose")
    connection = start(server, {"inputs": [200]})
    wait_for(lambda: "has not read its answer" in server.log.read_text())
    connection.close()


def test_large_requests_are_refused_however_small_they_look(serve_graph):
    server = serve_graph("g (float[n] inputs) => (float[n] scores) { scores = Neg(inputs) }", "--max_request_bytes=1MB")
    large = b'{"inputs": [' + b"0, " * 3_000_000 + b"0]}"
    assert server.predict(large)[0] == 413
    assert server.predict(gzip.compress(large), headers={"Content-Encoding": "gzip"})[0] == 413
    connection = server.connect()
    connection.request("POST", "/v1/models/default:predict", iter([large]))
    assert connection.getresponse().status == 413

    def code(method, request, **options):
        with pytest.raises(grpc.RpcError) as raised:
            method(request, timeout=60, **options)
        return raised.value.code()

    too_large = grpc.StatusCode.RESOURCE_EXHAUSTED
    zeros = grpc_request("inputs", tf.make_tensor_proto([0.0] * 500_000))
    assert code(server.prediction.Predict, zeros) == too_large
    assert code(server.prediction.Predict, zeros, compression=grpc.Compression.Gzip) == too_large
    vast = grpc_request("inputs", tf.make_tensor_proto(0.0, shape=[1]))
    vast.inputs["inputs"].tensor_shape.dim[0].size = 2**40
    assert code(server.prediction.Predict, vast) == too_large
    shared = classification_pb2.ClassificationRequest(model_spec={"name": "default"})
    shared.input.example_list_with_context.context.features.feature["a"].bytes_list.value.append(b"a" * 400_000)
    shared.input.example_list_with_context.examples.extend([tf.train.Example()] * 100_000)
    assert code(server.prediction.Classify, shared) == too_large
    assert server.predict({"inputs": [1]}) == (200, {"outputs": [-1.0]})


def test_millions_of_tiny_fields_are_refused_before_they_are_decoded(serve_graph):
    server = serve_graph(LOOKUP)
    empty_filters = b"\x1a\x00" * 3_000_000
    with pytest.raises(grpc.RpcError, match="other fields"):
        server.channel.unary_unary("/tensorflow.serving.PredictionService/Predict")(empty_filters, timeout=60)


def test_sigterm_finishes_what_is_under_way(serve_graph, tmp_path):
    server = serve_graph(LOOKUP, *batching(tmp_path, 2))
    waiting = server.prediction.Predict.future(grpc_request("x", tf.make_tensor_proto([1], tf.int64)), timeout=60)
    # The batch stays open until this request's body is whole.
    partial = server.connect()
    partial.request("POST", "/v1/models/default:predict", b'{"instances": ', {"Content-Length": "18"})
    wait_for(lambda: server.metric("requests_under_way") == 1)
    server.process.terminate()
    wait_for(lambda: "stopping" in server.log.read_text())
    partial.send(b"[2]}")
    assert json.load(partial.getresponse()) == {"predictions": ["c"]}
    assert list(waiting.result().outputs["y"].string_val) == [b"b"]
    assert server.process.wait(60) == 0


def test_it_listens_on_loopback_only(serve_graph):
    server = serve_graph(LOOKUP)
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    listening = {row[1] for row in rows if row[3] == "0A"}
    assert {f"0100007F:{port:04X}" for port in (server.grpc_port, server.rest_port)} <= listening
