import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from graphs import Graph, check, dense_layer, normal


@pytest.fixture(params=["graph", "debug"])
def dense(request):
    model, feeds, reference = dense_layer()
    return ferrule.compile(model, executor=request.param), feeds, reference(**feeds)


def test_run_by_name_and_by_position(dense):
    model, feeds, want = dense
    assert_array_equal(model.run(dict(reversed(feeds.items()))), [want])
    assert_array_equal(model(feeds["pixels"], feeds["mask"]), want, strict=True)
    assert model.inputs == (("pixels", np.float32, ("batch", 8)), ("mask", np.float32, ("batch", 8)))
    assert model.outputs[0].shape == ("batch", 8)


@pytest.mark.parametrize(
    "change",
    [
        np.asfortranarray,
        lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
        lambda a: np.repeat(a, 2, axis=0)[::2],
        lambda a: a.astype(">f4"),
        lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
        np.ndarray.tolist,
    ],
)
def test_arrays_in_any_layout(dense, change):
    model, feeds, want = dense
    assert_array_equal(model(*map(change, feeds.values())), want)


def test_dlpack(dense):
    import torch

    model, feeds, want = dense
    pixels = torch.from_numpy(feeds["pixels"]).requires_grad_()
    mask = torch.from_numpy(np.asfortranarray(feeds["mask"]))
    out = torch.empty(3, 8)
    assert model.run({"pixels": pixels, "mask": mask}, out=[out])[0] is out
    assert_array_equal(out.numpy(), want)
    with pytest.raises(ferrule.InvalidTypeError, match=r"mask.*bfloat16"):
        model(pixels, mask.bfloat16())


def test_out_is_filled_or_refused(dense):
    model, feeds, want = dense
    out = np.empty_like(want)
    assert model.run(feeds, out=[out])[0] is out
    assert_array_equal(out, want)
    for bad, reason in [
        (out[:2], "given for it"),
        (out.astype(np.float64), "float64"),
        (np.empty((8, 3), np.float32).T, "contiguous"),
        (feeds["mask"], "shares memory"),  # Which also shows that a dense input is not copied.
    ]:
        with pytest.raises(ferrule.Error, match=reason):
            model.run(feeds, out=[bad])


def test_a_donated_input_holds_an_output_only_once_it_is_dead(rng):
    g, w = Graph(), normal(rng, 300, 300)
    hidden = g.MatMul(g.input(normal(rng, 9, 300)), w)
    model = ferrule.compile(g.model(g.MatMul(hidden, w)))
    x = g.feeds["x0"].copy()
    want = model(x)
    assert_array_equal(x, g.feeds["x0"])
    (got,) = model.run({"x0": x}, donate=["x0"])
    assert np.shares_memory(got, x)
    assert_array_equal(got, want)
    assert not np.shares_memory(ferrule.compile(g.model(hidden)).run({"x0": x}, donate="x0")[0], x)


def test_outputs_are_fresh_arrays_even_when_nothing_computes_them(rng):
    g, table = Graph(), normal(rng, 100)
    x = g.input(normal(rng, 2, 3))
    y = g.Neg(x)
    model = check(g, g.Identity(x), y, g.Reshape(y, [6]), g.Identity(table), g.Shape(x))
    results = model.run(g.feeds)
    for array in results:
        array[...] = 7
    assert_array_equal(model.run(g.feeds)[3], table)
    assert not np.shares_memory(results[0], g.feeds["x0"])
    assert not np.shares_memory(results[1], results[2])
    del model
    gc.collect()
    assert all((array == 7).all() for array in results)


def test_shapes_fix_and_name_dimensions():
    source, feeds, reference = dense_layer()
    fixed = ferrule.compile(source, shapes={"pixels": (3, 8)})
    assert [port.shape for port in fixed.inputs] == [(3, 8), (3, 8)]
    assert_array_equal(fixed(*feeds.values()), reference(**feeds))
    assert ferrule.compile(source, shapes={"mask": ("rows", 8)}).outputs[0].shape == ("rows", 8)


def test_outputs_cut_the_graph_before_what_is_unsupported(rng):
    g = Graph()
    inner = g.Abs(g.input(normal(rng, 4)))
    model = ferrule.compile(g.model(g.Frobnicate(inner)), outputs=[inner, "x0"])
    assert_array_equal(model(g.feeds["x0"]), [np.abs(g.feeds["x0"]), g.feeds["x0"]])


def test_threads_give_the_same_bits(rng):
    g = Graph()
    y = g.Conv(g.input(normal(rng, 2, 16, 31, 29)), normal(rng, 40, 16, 3, 3))
    source = g.model(g.Softmax(g.Conv(y, normal(rng, 40, 1, 3, 3), group=40), axis=1))
    results = [ferrule.compile(source, threads=threads).run(g.feeds) for threads in (1, 2, 7)]
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


def test_one_model_runs_on_many_threads_at_once():
    source, _, reference = dense_layer(256)
    model = ferrule.compile(source, threads=2)

    def work(seed):
        pixels, mask = np.random.default_rng(seed).integers(-4, 5, (2, seed % 70, 256)).astype(np.float32)
        assert_array_equal(model(pixels, mask), reference(pixels, mask))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(300)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_while_another_thread_compiles_and_runs():
    source, _, reference = dense_layer(256)
    x = np.ones((256, 256), np.float32)
    want, stop = reference(x, x), threading.Event()

    def work():
        return np.array_equal(ferrule.compile(source, threads=2, cache=False)(x, x), want)

    def keep_working():
        while not stop.is_set():
            work()

    assert work()
    busy = threading.Thread(target=keep_working)
    busy.start()
    try:
        for _ in range(5):
            if (child := os.fork()) == 0:
                os._exit(0 if work() else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        busy.join()


def test_cache_is_reused_keyed_by_content_and_survives_damage(cache_folder):
    source, feeds, reference = dense_layer()
    ferrule.compile(source, cache=False)
    assert not cache_folder.exists()
    ferrule.compile(source)
    (entry,) = cache_folder.iterdir()
    identity = entry.stat().st_ino
    ferrule.compile(source)
    assert entry.stat().st_ino == identity

    other, other_feeds, other_reference = dense_layer(seed=1)
    assert_array_equal(ferrule.compile(other)(*other_feeds.values()), other_reference(**other_feeds))
    entry.write_bytes(entry.read_bytes()[:-9])
    assert_array_equal(ferrule.compile(source)(*feeds.values()), reference(**feeds))


def test_an_unusable_cache_folder_does_no_harm(cache_folder):
    cache_folder.write_text("a file")
    source, feeds, reference = dense_layer()
    assert_array_equal(ferrule.compile(source)(*feeds.values()), reference(**feeds))
