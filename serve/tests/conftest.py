"""Starts the real binary, always on 127.0.0.1. `DEFROST_SERVE` names it, and `DEFROST_CASES` the shared cases."""

import http.client
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import grpc
import onnx.parser
import pytest
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

ROOT = Path(__file__).parents[2]
BINARY = os.environ.get("DEFROST_SERVE", ROOT / "target" / "debug" / "defrost-serve")
CASES = Path(os.environ.get("DEFROST_CASES", ROOT.parent / "shared" / "cases")).absolute()
LOOPBACK = "127.0.0.1"

# Counts up to `n`, which takes as long as a test likes.
COUNTER = """g (int64 n) => (float y) {
    zero = Constant<value = float {0}>()
    y = Loop(n, "", zero) <body = b (int64 i, bool c, float a) => (bool d, float s) {
        d = Identity(c)
        s = Cos(a)
    }>
}"""
FOREVER = {"inputs": 2**62}


def write_model(path, graph):
    """Writes a graph in ONNX's text syntax."""
    path.parent.mkdir(parents=True, exist_ok=True)
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    path.write_bytes(onnx.parser.parse_model(header + graph).SerializeToString())
    return path


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)


def free_ports():
    with socket.socket() as first, socket.socket() as second:
        first.bind((LOOPBACK, 0))
        second.bind((LOOPBACK, 0))
        return first.getsockname()[1], second.getsockname()[1]


class Server:
    def __init__(self, arguments, log):
        self.grpc_port, self.rest_port = free_ports()
        self.log = log
        ports = [f"--port={self.grpc_port}", f"--rest_api_port={self.rest_port}"]
        with log.open("w") as file:
            self.process = subprocess.Popen([BINARY, *ports, *map(str, arguments)], stderr=file)
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        self.channel = grpc.insecure_channel(f"{LOOPBACK}:{self.grpc_port}", options)
        self.prediction = PredictionServiceStub(self.channel)
        self.models = ModelServiceStub(self.channel)

    def is_listening(self):
        assert self.process.poll() is None, self.log.read_text()
        return self.log.read_text().count("listening") == 2

    def connect(self):
        return http.client.HTTPConnection(LOOPBACK, self.rest_port, timeout=60)

    def request(self, path, body=None, headers=None, connection=None):
        """Gives the status and the body, which is parsed if it is JSON."""
        own = connection or self.connect()
        text = body if isinstance(body, bytes | None) else json.dumps(body)
        own.request("GET" if body is None else "POST", path, text, headers or {})
        response = own.getresponse()
        answer = response.read()
        if connection is None:
            own.close()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(answer) if is_json else answer.decode()

    def predict(self, body, model="default", **options):
        return self.request(f"/v1/models/{model}:predict", body, **options)

    def states(self, model="default"):
        statuses = self.request(f"/v1/models/{model}")[1].get("model_version_status", [])
        return {int(own["version"]): (own["state"], own["status"]["error_code"]) for own in statuses}

    def metric(self, name):
        lines = self.request("/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"defrost_{name}"))

    def megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) / 1024


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(*arguments):
        servers.append(Server(arguments, tmp_path / f"server-{len(servers)}.log"))
        wait_for(servers[-1].is_listening)
        return servers[-1]

    yield start
    for server in servers:
        server.channel.close()
        server.process.kill()
        server.process.wait()
        assert "panicked" not in server.log.read_text()


@pytest.fixture
def serve_graph(serve, tmp_path):
    return lambda graph, *flags: serve(write_model(tmp_path / "model.onnx", graph), *flags)
