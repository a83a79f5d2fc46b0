import platform

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ferrule
from graphs import Graph, dense_layer, normal


@pytest.fixture
def saved(tmp_path):
    source, feeds, reference = dense_layer(64)
    ferrule.compile(source).save(tmp_path / "m.frl")
    return tmp_path / "m.frl", feeds, reference(**feeds)


def test_round_trip(saved):
    path, feeds, want = saved
    model = ferrule.load(path, threads=1)
    assert_array_equal(model.run(feeds), [want])
    assert model.inputs[0] == ("pixels", np.float32, ("batch", 64))
    model.save(path.with_name("again.frl"))
    assert path.with_name("again.frl").read_bytes() == path.read_bytes()


def test_any_flipped_byte_or_truncation_is_refused(saved):
    path, _, _ = saved
    whole = path.read_bytes()
    for at in [*range(64), *range(64, len(whole), 61), len(whole) - 1]:
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :]):
            path.write_bytes(content)
            with pytest.raises(ferrule.FormatError, match=r"m\.frl"):
                ferrule.load(path)


def test_verify_false_skips_only_the_weights(saved):
    path, _, _ = saved
    whole = path.read_bytes()
    path.write_bytes(whole[:-4] + b"\xff" * 4)
    assert ferrule.load(path, verify=False).inputs
    path.write_bytes(whole.replace(b"\x7fELF", b"\x7fELG"))
    with pytest.raises(ferrule.FormatError, match="kernels"):
        ferrule.load(path, verify=False)


@pytest.mark.parametrize("mapped", [False, True])
def test_saving_over_a_loaded_model_leaves_it_working(saved, mapped):
    path, feeds, want = saved
    old = ferrule.load(path, mapped=mapped)
    ferrule.compile(dense_layer(64, seed=1)[0]).save(path)
    assert not np.array_equal(ferrule.load(path).run(feeds), [want])
    assert_array_equal(old.run(feeds), [want])


def test_a_source_and_an_artifact_are_told_apart(saved):
    path, _, _ = saved
    with pytest.raises(ferrule.FormatError, match="already compiled"):
        ferrule.compile(path)
    onnx.save(dense_layer()[0], path)
    with pytest.raises(ferrule.FormatError, match="not a compiled"):
        ferrule.load(path)


def test_a_failed_save_says_why(saved):
    path, _, _ = saved
    with pytest.raises(OSError, match=r"nowhere.*No such file"):
        ferrule.load(path).save(path.parent / "nowhere" / "m.frl")
    with pytest.raises(ferrule.Error, match="debug"):
        ferrule.compile(dense_layer()[0], executor="debug").save(path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")
@pytest.mark.parametrize("target", ["x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"])
def test_other_targets_run_here_or_are_refused_by_feature(tmp_path, rng, target):
    g = Graph()
    y = g.Conv(g.input(normal(rng, 1, 5, 9, 9), ["n", 5, "h", "w"]), normal(rng, 19, 5, 3, 3), pads=[1] * 4)
    y = g.Conv(g.Tanh(y), normal(rng, 19, 1, 3, 3), group=19)
    source = g.model(g.Softmax(g.Cast(g.Cast(g.Floor(g.Sin(y)), to=10), to=1)))
    ferrule.compile(source, target=target).save(tmp_path / "m.frl")
    with open("/proc/cpuinfo") as cpu:
        needed = {"x86-64-v2": "popcnt", "x86-64-v3": "avx2", "x86-64-v4": "avx512f", "aarch64": "aarch64"}[
            target
        ]
        runs_here = needed in cpu.read().split()
    if runs_here:
        np.testing.assert_allclose(
            ferrule.load(tmp_path / "m.frl").run(g.feeds), ferrule.compile(source).run(g.feeds), rtol=1e-5
        )
    else:
        with pytest.raises(ferrule.UnsupportedError, match=f"lacks.*{needed}"):
            ferrule.load(tmp_path / "m.frl")
