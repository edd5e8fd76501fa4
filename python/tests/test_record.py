import json
import shlex
import subprocess
import sys

import numpy as np
import onnx
import pytest

import defrost
from defrost.record import record


def python(*arguments):
    return subprocess.run([sys.executable, "-m", *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("name", "engine"), [("onnx/model.onnx", "onnxruntime"), ("tensorflow/model.pb", "tensorflow")]
)
def test_a_recording_is_a_case_with_inner_tensors(digits, images, tmp_path, name, engine):
    pytest.importorskip(engine)
    np.save(tmp_path / "x.npy", images)
    recorded = python("defrost.record", digits / name, tmp_path / "case", "-i", tmp_path / "x.npy")
    assert recorded.returncode == 0, recorded.stderr
    findings = json.loads(python(*shlex.split(recorded.stdout), "--json").stdout)
    assert findings["failed"] == 0 and findings["passed"] >= 8
    assert np.load(tmp_path / "case" / "expected.npz")["digit"].tolist() == list(range(10))
    assert "1 passed, 0 failed" in python("defrost", "test", tmp_path).stdout


def test_a_saved_model_is_recorded_through_its_functions_and_loops(tmp_path):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.weight = tf.Variable([1.0, 2.0])

    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def serve(x):
        _, y = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.sin(y)), (0, tf.tanh(x) * module.weight))
        return y + 1

    tf.saved_model.save(module, str(tmp_path / "saved"), serve)
    model = record(tmp_path / "saved", tmp_path / "case")
    found = defrost.compare(
        defrost.load(model), *(np.load(model.with_name(f"{n}.npz")) for n in ("inputs", "expected"))
    )
    assert found and {"Tanh", "Mul"} <= {tensor["operator"] for tensor in found.tensors}


def test_a_saved_model_with_a_table_is_recorded_under_its_own_names(tmp_path):
    tf = pytest.importorskip("tensorflow")
    (tmp_path / "words.txt").write_text("a\nb\n")
    index = tf.lookup.TextFileIndex
    words = tf.lookup.TextFileInitializer(
        str(tmp_path / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(words, -1)
    module.calls = tf.Variable(0, dtype=tf.int64)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(words):
        return {"ids": module.table.lookup(words) + module.calls.assign_add(10)}

    tf.saved_model.save(module, str(tmp_path / "saved"), {"look_up": serve})
    (tmp_path / "saved" / "assets" / "private.txt").write_text("not the model's")
    recorded = python("defrost.record", tmp_path / "saved", tmp_path / "case", "-i", 'words=["b", "z"]')
    assert recorded.returncode == 0, recorded.stderr
    assert np.load(tmp_path / "case" / "expected.npz")["ids"].tolist() == [11, 9]
    assert not list((tmp_path / "case").rglob("private.txt"))
    command = shlex.split(recorded.stdout)
    command[2] = tmp_path / "saved"
    findings = json.loads(python(*command, "--json").stdout)
    assert findings["failed"] == 0 and "LookupTableFindV2" in {tensor["operator"] for tensor in findings["tensors"]}


def test_only_what_lies_between_the_feeds_and_the_fetches_is_recorded(parse, tmp_path):
    graph = "g (float[2] x) => (float[2] y) { a = Unknown(x) b = Neg(a) c = Exp(b) y = Unknown(c) }"
    (tmp_path / "model.onnx").write_bytes(parse(graph))
    np.save(tmp_path / "a.npy", np.float32([0, 1]))
    recorded = python("defrost.record", tmp_path / "model.onnx", tmp_path / "case", "-i", f"a={tmp_path}/a.npy", "-oc")
    assert recorded.returncode == 0, recorded.stderr
    assert sorted(np.load(tmp_path / "case" / "expected.npz")) == ["b", "c"]
    assert python(*shlex.split(recorded.stdout)).returncode == 0


def test_a_failure_of_the_other_engine_is_a_message(parse, tmp_path):
    (tmp_path / "model.onnx").write_bytes(parse("g (float[2] x) => (y) { y = Unknown(x) }"))
    ended = python("defrost.record", tmp_path / "model.onnx", tmp_path / "case")
    assert ended.returncode == 2
    assert "ONNX Runtime can't run the model" in ended.stderr and "Traceback" not in ended.stderr


def test_strings_and_sequences_are_recorded(parse, tmp_path):
    graph = "g (string[2] file) => (y) { t = StringConcat(file, file) s = SequenceConstruct(t) y = SequenceLength(s) }"
    (tmp_path / "model.onnx").write_bytes(parse(graph))
    record(tmp_path / "model.onnx", tmp_path / "cases" / "case", ["-i", 'file=["é", "b"]'])
    assert np.load(tmp_path / "cases" / "case" / "expected.npz")["s/0"].tolist() == ["éé".encode(), b"bb"]
    assert python("defrost", "test", tmp_path / "cases").returncode == 0


def test_a_failed_recording_leaves_nothing(digits, tmp_path):
    ended = python("defrost.record", digits / "onnx" / "model.onnx", tmp_path / "case", "-i", "image=[1]")
    assert (ended.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "wants float32" in ended.stderr and "Traceback" not in ended.stderr
    pytest.raises(defrost.FileError, record, digits / "onnx" / "model.onnx", tmp_path)


def test_a_string_that_would_lose_its_last_zero_is_not_recorded(parse, tmp_path):
    model = onnx.load_from_string(parse("g (string[1] x) => (y) { y = StringConcat(x, end) }"))
    model.graph.initializer.add(name="end", data_type=onnx.TensorProto.STRING, dims=[1], string_data=[b"\0"])
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(defrost.InputError, match="ends in a zero byte"):
        record(tmp_path / "model.onnx", tmp_path / "case", ["-i", 'x=["a"]'])
