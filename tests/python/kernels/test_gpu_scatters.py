"""A GPU sorts a scatter's updates by place if there are over 1,024 of them, or for a tiny target over 8."""

import re

import ml_dtypes
import numpy as np
import pytest

import ferrule
from devices import compile_for, efforts, ptx_by_name
from ferrule import ir, ops
from graphs import assert_close, function, whole_numbers

COMBINERS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", ml_dtypes.bfloat16, "float32", "float64"]


def scattered(x, places, updates, combine=""):
    """NumPy too takes the updates in order."""
    x = x.copy()
    if combine:
        COMBINERS[combine].at(x, tuple(np.moveaxis(places, -1, 0)), updates)
    else:
        x[tuple(np.moveaxis(places, -1, 0))] = updates
    return x


def compiled(target, *arrays, shapes=None, **attributes):
    """The model, and its scatter's variants."""
    source = function(lambda *x: ops.scatter_nd(*x, **attributes), *arrays, shapes=shapes)
    kernels = ptx_by_name(compile_for(source, target.replace("vulkan", "cuda")))
    return compile_for(source, target), re.findall(r"gpu_scatter_(\w+)", " ".join(kernels))


@pytest.mark.parametrize("count", [7, 40])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_last_update_of_each_dtype_stays(gpu, rng, dtype, count):
    x, updates = (rng.integers(0, 3, (rows, 35)).astype(dtype) for rows in (5, count))
    places = rng.integers(-5, 5, (count, 1))
    model, variants = compiled(f"{gpu}/tiny", x, places, updates)
    assert variants == ["few" if count == 7 else "sorted"]
    assert_close([model(x, places, updates)], [scattered(x, places, updates)], 0)


@pytest.mark.parametrize("combine", ["", *COMBINERS])
def test_any_number_of_updates(gpu, rng, combine):
    x = whole_numbers(rng, np.int32, 6, 50, 3)
    model, variants = compiled(
        gpu, x, np.int32(0), x, shapes=[(6, "w", 3), ("n", 2, 2), ("n", 2, 3)], combine=combine
    )
    assert variants == ["few", "sorted"]
    for count in (0, 1, 512, 513, 3000):
        places = np.stack([rng.integers(-6, 6, (count, 2)), rng.geometric(0.7, (count, 2))], -1, dtype="i4")
        updates = rng.integers(-9999, 9999, (count, 2, 3), np.int32) | 1
        assert_close([model(x, places, updates)], [scattered(x, places, updates, combine)], 0)


@pytest.mark.parametrize("count", [3, 300])
def test_places_along_an_inner_axis(gpu, rng, count):
    x, updates = whole_numbers(rng, np.float32, 2, 9, 5), whole_numbers(rng, np.float32, count, 2, 5)
    places = rng.integers(0, 9, (count, 1))
    updates[1, 0, 0] = np.nan
    model, _ = compiled(f"{gpu}/tiny", x, places, updates, combine="max", axes=(1,))
    with np.errstate(invalid="ignore"):
        want = scattered(x.swapaxes(0, 1), places, updates, "max").swapaxes(0, 1)
    assert_close([model(x, places, updates)], [want], 0)


@pytest.mark.parametrize("count", [5, 50])
def test_a_bad_place_fails_the_run(gpu, count):
    x, places, updates = np.zeros(9, np.float32), np.zeros((count, 1), np.int64), np.ones(count, np.float32)
    model, _ = compiled(f"{gpu}/tiny", x, places, updates, combine="add")
    for bad in (9, -10, 2**32):
        places[3] = bad
        with pytest.raises(ferrule.Error, match="out of range"):
            model(x, places, updates)


def test_constants_are_scattered_on_the_host(gpu, rng):
    x, updates = (whole_numbers(rng, np.float32, rows, 40) for rows in (30, 200))
    places = rng.integers(0, 3, (200, 1))
    source = function(lambda y: y + ops.scatter_nd(*map(ir.Constant, (x, places, updates)), combine="add"), x)
    assert_close([compile_for(source, f"{gpu}/tiny")(x)], [x + scattered(x, places, updates, "add")], 0)


def test_no_thread_goes_through_a_histograms_fullest_bin(gpu, rng, tmp_path):
    places = rng.permutation(np.repeat([0, 2, 3], [33, 70_000, 1500]))[:, None]
    arrays = np.zeros(5, np.int32), places, np.ones(len(places), np.int32)
    model, _ = compiled(gpu, *arrays, shapes=[(5,), ("n", 1), ("n",)], combine="add")
    assert model(*arrays).tolist() == [33, 0, 70_000, 1500, 0]
    if gpu == "cuda":
        assert max(launch.longest for launch in efforts(model, arrays, tmp_path)) < 20_000
