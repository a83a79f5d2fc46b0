"""Attention over padding, caches and masks that leave a query nothing to see, against ONNX Runtime."""

import numpy as np
import pytest

import ferrule
from graphs import Graph, assert_close, check, normal, run_peer


def group_query_attention(rng, count, past, lengths, *, extra=(), **attributes):
    """`count` new tokens meet a cache of `past` places, which leaves rows of these lengths."""
    g, batch = Graph(), len(lengths)
    qkv = [g.input(normal(rng, batch, count, width)) for width in (64, 32, 32)]
    caches = [g.input(x) for x in normal(rng, 2, batch, 2, past, 16)]
    sizes = g.input(np.int32(lengths) - 1), g.input(np.array(max(lengths), np.int32))
    extra = [x if isinstance(x, str) else g.input(x) for x in extra]
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "domain": "com.microsoft"}
    return g, g.GroupQueryAttention(*qkv, *caches, *sizes, *extra, outputs=3, **attributes)[0]


STEPS = {
    "a padded prompt": (8, 0, [8, 2, 5]),
    "one token": (1, 6, [7, 4, 1]),
    "a later prompt": (3, 5, [8]),
    "a cache with room": (2, 12, [6]),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("attributes", [{}, {"smooth_softmax": 1}])
@pytest.mark.parametrize("window", [1, 3])
def test_a_local_window(rng, step, window, attributes):
    check(*group_query_attention(rng, *STEPS[step], local_window_size=window, **attributes))


@pytest.mark.parametrize("step", STEPS)
def test_position_ids(rng, step):
    count, _, lengths = STEPS[step]
    extra = *normal(rng, 2, 40, 8), rng.integers(20, size=(len(lengths), count))
    check(*group_query_attention(rng, *STEPS[step], extra=extra, do_rotary=1))


@pytest.mark.parametrize("step", STEPS)
def test_a_bias_and_sinks_under_a_window(rng, step):
    count, _, lengths = STEPS[step]
    extra = "", "", "", normal(rng, len(lengths), 4, count, max(lengths)), normal(rng, 4)
    check(*group_query_attention(rng, *STEPS[step], extra=extra, local_window_size=2))


def test_a_nan_in_the_padding_reaches_no_real_token(rng):
    g, y = group_query_attention(rng, 6, 0, [6, 2])
    want = run_peer(g.model(y), g.feeds)[0]
    for name in ("x0", "x1", "x2"):
        g.feeds[name][1, 2:] = np.nan
    got = ferrule.compile(g.model(y)).run(g.feeds)[0]
    assert_close([got[0], got[1, :2]], [want[0], want[1, :2]])


@pytest.mark.parametrize("last", [-2, 7])
def test_a_row_that_does_not_fit_its_cache(rng, last):
    g, y = group_query_attention(rng, 1, 6, [7])
    with pytest.raises(ferrule.OutOfRangeError):
        ferrule.compile(g.model(y)).run(g.feeds | {"x5": np.int32([last])})


@pytest.mark.parametrize("is_causal", [0, 1])
def test_the_unused_part_of_a_cache_may_hold_anything(rng, is_causal):
    g = Graph(opset=24)
    qkv = [g.input(normal(rng, 2, 2, length, 4)) for length in (2, 6, 6)]
    model = g.model(g.Attention(*qkv, "", "", "", g.input(np.int64([6, 3])), is_causal=is_causal))
    want = run_peer(model, g.feeds)
    g.feeds[qkv[1]][1, :, 3:] = g.feeds[qkv[2]][1, :, 3:] = np.nan
    assert_close(ferrule.compile(model).run(g.feeds), want)


@pytest.mark.parametrize("keys", [3, 5])
@pytest.mark.parametrize("penalty", [-10000.0, -np.inf])
def test_causal_attention_over_padding_on_the_left(rng, keys, penalty):
    g = Graph()
    qkv = [g.input(normal(rng, 2, length, 8)) for length in (3, keys, keys)]
    mask = g.input(np.int32(np.arange(keys) >= [[0], [1]]))
    attributes = {"num_heads": 2, "unidirectional": 1, "mask_filter_value": penalty}
    check(g, g.MultiHeadAttention(*qkv, "", mask, domain="com.microsoft", **attributes))
