"""Libraries that sit on ONNX Runtime give the same results on defrost. It needs Linux and `requirements.txt`."""

import functools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ENGINES = ("onnxruntime", "defrost")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("libraries")


@pytest.fixture(scope="module")
def result(folder):
    """Runs a job in a process of its own, since an import can't be undone."""

    @functools.cache
    def run(job, engine):
        subprocess.run([sys.executable, "-B", Path(__file__).with_name("jobs.py"), job, engine, folder], check=True)
        return pickle.loads((folder / f"{job}-{engine}.pickle").read_bytes())

    return run


def test_magika(result):
    expected, got = (result("magika", engine) for engine in ENGINES)
    assert [label for label, _ in got] == ["rust", "markdown", "toml", "python"]
    assert got == [(label, pytest.approx(score, abs=1e-5)) for label, score in expected]


def test_rapidocr(result):
    expected, got = (result("rapidocr", engine) for engine in ENGINES)
    assert "2048" in got[0][1]
    assert got == [[box, text, pytest.approx(score, abs=1e-4)] for box, text, score in expected]


def test_fastembed(result):
    expected, got = (result("fastembed", engine) for engine in ENGINES)
    np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)


def test_kokoro(result):
    # The model amplifies rounding (docs/onnx-layers.md), so two engines' waveforms differ.
    expected, got = (result("kokoro", engine) for engine in ENGINES)
    assert got.shape == expected.shape and np.isfinite(got).all()
    assert np.median(abs(got)) == pytest.approx(np.median(abs(expected)), rel=0.5), "it is about as loud"


def test_piper(result):
    expected, got = (result("piper", engine) for engine in ENGINES)
    np.testing.assert_allclose(got, expected, atol=1e-3, strict=True)


def test_silero_vad(result, folder):
    np.save(folder / "speech.npy", result("piper", "onnxruntime"))
    (expected_spans, expected), (spans, got) = (result("silero_vad", engine) for engine in ENGINES)
    assert spans and spans == expected_spans
    np.testing.assert_allclose(got, expected, atol=1e-4, strict=True)


@pytest.mark.parametrize("job", ["optimum", "optimum_on_our_session", "optimum_with_binding"])
def test_optimum(result, job):
    expected = result("optimum", "onnxruntime")
    assert result(job, "defrost") == expected
