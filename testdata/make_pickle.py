"""Writes `models-0.1.0.pickle.base64`. Run it in this folder, with the package of release 0.1.0 and `onnx`."""

import base64
import pickle
from pathlib import Path
from unittest import mock

import onnx

import defrost

NEGATION = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
SHARDED = Path("tensorflow/sharded")


def main() -> None:
    # Absolute paths would tie the pickle to one checkout.
    with mock.patch.object(Path, "absolute", lambda path: path):
        models = {
            "contents": defrost.load(onnx.parser.parse_model(NEGATION).SerializeToString(), threads=1),
            "folder": defrost.load("tensorflow/vocabulary"),
            "path": defrost.load(SHARDED / "model.meta", limits=defrost.Limits(rank=8)),
            "checkpoint": defrost.load((SHARDED / "model.meta").read_bytes(), checkpoint=SHARDED),
        }
    Path("models-0.1.0.pickle.base64").write_bytes(base64.encodebytes(pickle.dumps(models)))


if __name__ == "__main__":
    main()
