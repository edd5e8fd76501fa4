from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import defrost

DIGITS = Path(__file__).parents[2] / "testdata" / "digits"


@pytest.fixture
def digits():
    return DIGITS


@pytest.fixture
def images():
    return np.load(DIGITS / "onnx" / "inputs.npz")["image"]


@pytest.fixture
def model():
    return defrost.load(DIGITS / "tensorflow" / "model.pb")


@pytest.fixture
def parse():
    """Turns a graph in ONNX's text syntax into the bytes of a model."""
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    return lambda graph: onnx.parser.parse_model(header + graph).SerializeToString()


@pytest.fixture
def endless(parse):
    """A model that counts up to its input `n`."""
    return parse("""g (int64 n) => (float y) {
        zero = Constant<value = float {0}>()
        y = Loop(n, "", zero) <body = b (int64 i, bool c, float a) => (bool d, float s) {
            d = Identity(c)
            s = Cos(a)
        }>
    }""")
