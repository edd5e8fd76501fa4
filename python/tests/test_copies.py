"""Copies of a model don't draw the same random numbers, unless they are given one seed."""

import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import defrost


@pytest.fixture
def noise(parse):
    return parse("g () => (double y) { y = RandomUniform<shape = [1], dtype = 11>() }")


def draw(model):
    return model.run({})["y"].item()


def draw_in_a_fork(model):
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.write(writing, repr(draw(model)).encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with os.fdopen(reading) as pipe:
        return float(pipe.read())


def test_pickled_copies_differ_unless_they_are_seeded(noise):
    unseeded = defrost.load(noise)
    assert len({draw(pickle.loads(pickle.dumps(unseeded))) for _ in range(3)}) == 3
    for seeded in (defrost.load(noise, seed=0), unseeded.with_options(seed=0)):
        assert draw(pickle.loads(pickle.dumps(seeded))) == draw(defrost.load(noise))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.parametrize(("seed", "distinct"), [(None, 3), (5, 1)])
def test_forked_copies_differ_unless_they_are_seeded(noise, seed, distinct):
    model = defrost.load(noise, seed=seed, threads=1)
    draw(model)
    assert len({draw_in_a_fork(model), draw_in_a_fork(model), draw(model)}) == distinct


def test_threads_that_share_a_model_draw_different_numbers(parse):
    model = defrost.load(
        parse("""g (int64 n) => (double y, float z) {
            y = RandomUniform<shape = [1], dtype = 11>()
            zero = Constant<value = float {0}>()
            z = Loop(n, "", zero) <body = b (int64 i, bool c, float a) => (bool d, float s) {
                d = Identity(c)
                s = Cos(a)
            }>
        }""")
    )
    start = threading.Barrier(3)

    def run(_):
        start.wait()
        return model.run({"n": 20_000})["y"].item()

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(run, range(3)))) == 3
