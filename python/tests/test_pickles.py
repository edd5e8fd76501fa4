import base64
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import defrost

TESTDATA = Path(__file__).parents[2] / "testdata"
WORDS = {"words": ["steam", "fog", "ice"]}


def empty_all_files(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            path.write_bytes(b"")


def through_two_pickles(model):
    return pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))


@pytest.mark.parametrize("spoil", [empty_all_files, shutil.rmtree])
@pytest.mark.parametrize("is_one_file", [True, False])
def test_a_pickle_holds_the_external_data_that_was_loaded(digits, images, tmp_path, spoil, is_one_file):
    path = tmp_path / "model.onnx"
    proto = onnx.load(digits / "onnx" / "model.onnx")
    onnx.save(proto, path, save_as_external_data=True, all_tensors_to_one_file=is_one_file)
    model = defrost.load(path)
    spoil(tmp_path)
    assert through_two_pickles(model).run({"image": images})["digit"].tolist() == list(range(10))


@pytest.mark.parametrize("is_named", [True, False])
def test_a_pickle_holds_the_checkpoint(tmp_path, is_named):
    folder = shutil.copytree(TESTDATA / "tensorflow" / "sharded", tmp_path / "files")
    graph = folder / "model.meta"
    model = defrost.load(graph.read_bytes(), checkpoint=folder) if is_named else defrost.load(graph)
    empty_all_files(folder)
    assert through_two_pickles(model).run({"x": 2}, "y")["y"].ravel().tolist() == list(range(0, 800, 2))


def test_a_pickle_holds_just_a_saved_model_s_own_files(tmp_path):
    folder = shutil.copytree(TESTDATA / "tensorflow" / "vocabulary", tmp_path / "files" / "saved")
    (folder / "variables").rename(tmp_path / "files" / "linked")
    (folder / "variables").symlink_to("../linked")
    (folder / ".git").mkdir()
    for name in (".git/config", "assets/notes.txt", "variables/notes.txt"):
        (folder / name).write_text("not for the workers")
    model = defrost.load(folder)
    shutil.rmtree(tmp_path / "files")
    assert b"not for the workers" not in pickle.dumps(model)
    outputs = through_two_pickles(model).run(WORDS)
    assert outputs["ids"].tolist() == [2, -1, 0]
    assert outputs["calls"] == 41


def test_unpickling_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = through_two_pickles(defrost.load(TESTDATA / "tensorflow" / "vocabulary"))
    assert not list(tmp_path.iterdir())
    assert model.run(WORDS)["ids"].tolist() == [2, -1, 0]


def test_pickles_of_the_first_release_open(monkeypatch):
    monkeypatch.chdir(TESTDATA)
    models = pickle.loads(base64.b64decode(Path("models-0.1.0.pickle.base64").read_bytes()))
    for opened in (models, through_two_pickles(models)):
        np.testing.assert_equal(opened["contents"].run({"x": [1.0]})["y"], [-1.0])
        assert opened["folder"].run(WORDS)["ids"].tolist() == [2, -1, 0]
        assert opened["path"].run({"x": 2}, "y")["y"][-1, -1] == 798
        assert opened["checkpoint"].run({}, "table")["table"][-1, -1] == 399
