"""Values that stay in a stream, and arrays that cross without a copy."""

import numpy as np
import pytest

import defrost

LARGE = 1 << 14


@pytest.fixture
def appending(parse):
    return parse("""g (float[B, 2, S, 64] x, float[B, 2, P, 64] past)
        => (float[B, 2, 1, 64] sum, float[B, 2, T, 64] present) {
        present = Concat<axis = 2>(past, x)
        axes = Constant<value = int64[1] {2}>()
        sum = ReduceSum(present, axes)
    }""")


def test_a_stream_starts_empty_and_keeps_its_cache(appending):
    stream = defrost.load(appending).stream({"present": "past"})
    tokens = np.random.default_rng(0).integers(-9, 9, (3, 2, 80, 64)).astype("float32")
    for _ in range(2):
        for step in range(80):
            outputs = stream.run({"x": tokens[:, :, step : step + 1]})
            assert list(outputs) == ["sum"]
            np.testing.assert_array_equal(outputs["sum"][:, :, 0], tokens[:, :, : step + 1].sum(2))
        stream.carried("past")[:] = 0
        with pytest.raises(defrost.Error, match="Concat"):
            stream.run({"x": tokens[:2]})
        np.testing.assert_array_equal(stream.carried("past"), tokens)
        stream.reset()


def test_a_carried_cache_counts_towards_the_memory_limit(appending):
    model = defrost.load(appending, limits=defrost.Limits(memory=4 << 20))
    x = np.ones((1, 2, 512, 64), "float32")
    streams = [model.stream({"present": "past"}) for _ in range(20)]
    with pytest.raises(defrost.LimitError):
        for stream in streams:
            stream.run({"x": x})
    np.testing.assert_array_equal(streams[0].carried("past"), x)
    for stream in streams:
        stream.reset()
    assert streams[-1].run({"x": x})["sum"].max() == 512


def test_nothing_aliases_a_large_input_after_its_run(parse):
    model = defrost.load(
        parse("""g (float[N] x, float[N] old) => (float[N] same, float[N] twin, float[N] new, float[N] sum) {
            same = Identity(x)
            twin = Identity(x)
            new = Identity(x)
            sum = Add(x, old)
        }""")
    )
    stream = model.stream({"new": "old"})
    x = np.ones(LARGE, "float32")
    outputs = stream.run({"x": x})
    assert (x == 1).all()
    x[:] = 5
    outputs["twin"][:] = 7
    assert (outputs["same"] == 1).all()
    assert (stream.run({"x": x})["sum"] == 6).all()


def test_later_runs_leave_the_outputs_that_are_still_held_alone(parse):
    model = defrost.load(parse("g (float[N] x) => (float[N] y) { y = Neg(x) }"))
    views = [model.run({"x": np.full(LARGE, step, "float32")})["y"][::2] for step in range(6)][::2]
    for step in range(6):
        model.run({"x": np.full(LARGE, 100 + step, "float32")})
    del model
    assert [set(view.tolist()) for view in views] == [{0}, {-2}, {-4}]
