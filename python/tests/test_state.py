"""A model has one set of variables and tables, for all outputs, threads and signatures. A forked child can run it."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import defrost

WORDS = {"words": ["steam"]}
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")


@pytest.fixture
def vocabulary(digits):
    """Each run of its default signature adds 1 to a count that starts at 40."""
    return digits.parent / "tensorflow" / "vocabulary"


def test_all_lists_of_outputs_and_all_signatures_see_one_count(vocabulary):
    model = defrost.load(vocabulary)
    model.prepare()
    peek = model.signature("peek")
    assert (model.signatures, peek.run({})["count"]) == (("peek", "serving_default"), 40)
    lists = [["calls"] + ["ids"] * count for count in range(6)]
    assert [model.run(WORDS, outputs)["calls"] for outputs in lists] == list(range(41, 47))
    assert peek.run({})["count"] == 46
    assert model.with_options().run(WORDS)["calls"] == 41


def test_no_update_from_any_thread_is_lost(vocabulary):
    session = defrost.InferenceSession(vocabulary)
    with ThreadPoolExecutor(8) as pool:
        counts = pool.map(lambda _: session.run(["calls"], WORDS)[0].item(), range(1600))
    assert sorted(counts) == list(range(41, 1641))


def succeeds_in_a_fork(work):
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.alarm(60)
            status = 0 if work() else 1
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


@needs_fork
@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="threads can't be counted")
def test_a_forked_child_runs_on_threads_of_its_own(model, images):
    model, inputs = model.with_options(threads=3), {"image": np.tile(images, (200, 1, 1, 1))}
    expected = model.run(inputs)["probabilities"]

    def work():
        return (model.run(inputs)["probabilities"] == expected).all() and len(os.listdir("/proc/self/task")) > 1

    assert succeeds_in_a_fork(work)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_a_thread_that_was_preparing_or_updating(vocabulary):
    models, is_over = [defrost.load(vocabulary)], threading.Event()

    def load_and_run():
        while not is_over.is_set():
            models[0] = defrost.load(vocabulary)
            models[0].run(WORDS)

    thread = threading.Thread(target=load_and_run)
    thread.start()
    try:
        assert all(succeeds_in_a_fork(lambda: models[0].run(WORDS)["ids"] == [2]) for _ in range(20))
    finally:
        is_over.set()
        thread.join()


def test_hints_name_the_options_of_python(parse):
    model = defrost.load(parse("g (int64[1] n) => (y) { y = ConstantOfShape(n) }"), limits=defrost.Limits(tensor=64))
    with pytest.raises(defrost.LimitError, match=r"\(Limits\.tensor\)"):
        model.run({"n": [100]})
