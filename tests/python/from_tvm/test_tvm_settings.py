"""TVM's targets and options are honoured or refused."""

import platform

import numpy as np
import pytest

import ferrule
from ferrule import tvm
from ferrule.tvm import relax, relay, te
from ferrule.tvm._targets import ferrule_target
from ferrule.tvm.contrib import graph_executor

X86, ARM = "llvm -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-unknown-linux-gnu"


def negation():
    return tvm.IRModule.from_expr(-relay.var("x", shape=(2,)))


def schedule():
    x = te.placeholder((2,))
    y = te.compute((2,), lambda i: -x[i])
    return te.create_schedule(y.op), [x, y]


BUILDS = {
    "graph": lambda target: relay.build(negation(), target),
    "vm": lambda target: relay.vm.compile(negation(), target),
    "relax": lambda target: relax.build(negation(), target),
    "executor": lambda target: relay.create_executor("graph", negation(), target=target),
    "kernel": lambda target: tvm.build(*schedule(), target),
}


@pytest.mark.parametrize(
    ("target", "own"),
    [
        ("llvm -mcpu=native -num-cores 4", "cpu"),
        (X86, "x86-64-v2"),
        (f"{X86} -mattr=+avx2", "x86-64-v3"),
        (f"{X86} -mcpu=cascadelake", "x86-64-v4+vnni"),
        (f"{X86} -mcpu=cascadelake -mattr=-avx512f", "x86-64-v3"),
        (f"{X86} -mcpu haswell -mattr=-fma", "x86-64-v2"),
        ({"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mattr": ["+neon", "+dotprod"]}, "aarch64+dotprod"),
        (tvm.target.Target("llvm", host=ARM), "aarch64"),
        ("cuda -arch=sm_75", "cuda-sm70"),
        ("nvidia/nvidia-v100", "cuda-sm70"),
        (tvm.target.cuda(options="-arch=sm_86"), "cuda"),
    ],
)
def test_what_a_target_means(target, own):
    assert ferrule_target(target) == own


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("llvm -mtriple=x86_64-pc-windows-msvc", "not for x86_64-pc-windows-msvc"),
        ("llvm -mtriple=arm64-apple-darwin", "not for arm64-apple-darwin"),
        ("llvm -mtriple=aarch64-linux-android", "not for aarch64-linux-android"),
        (f"{X86} -mcpu=core2", "-mcpu=core2 is no x86_64 processor"),
        (f"{X86} -mattr=-sse4.2", "needs sse4.2"),
        ("llvm -system-lib", "does not offer -system-lib"),
        (tvm.target.Target("llvm", host="llvm -mtriple=riscv64-linux-gnu"), "not for riscv64"),
        ("cuda -arch=sm_61", "needs sm_70 or later"),
        ("c", "no target 'c'"),
    ],
)
def test_a_target_that_cannot_be_honoured_is_refused(build, target, message):
    with pytest.raises(ferrule.UnsupportedError, match=message):
        BUILDS[build](target)


def test_the_host_chooses_the_architecture():
    foreign = ARM if platform.machine() == "x86_64" else X86
    with pytest.raises(tvm.TVMError, match=r"aarch64|x86-64"):
        relay.build(negation(), "llvm", target_host=foreign)["default"](tvm.cpu()).run(x=[1, 2])


def test_a_device_must_be_the_targets():
    library = relay.build(negation(), "llvm")
    for use in (
        library["default"],
        lambda device: graph_executor.create(library.get_graph_json(), library, device),
        lambda device: tvm.runtime.vm.VirtualMachine(relay.vm.compile(negation(), "llvm"), device),
        lambda device: relay.create_executor("vm", negation(), device, "llvm"),
    ):
        with pytest.raises(tvm.TVMError, match=r"compiled for cpu\(0\), and cannot run on cuda\(0\)"):
            use(tvm.cuda())


def skip_a_loop():
    plan, (_, y) = schedule()
    plan[y].pragma(y.op.axis[0], "debug_skip_region")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: relay.build(negation(), "llvm", executor="aot"), "executor is not offered"),
        (lambda: relax.build(negation(), "llvm", system_lib=True), "system_lib is not offered"),
        (lambda: relax.build(negation(), "llvm", relax_pipeline="mine"), "no pipeline 'mine'"),
        (
            lambda: tvm.transform.PassContext(config={"tir.add_lower_pass": [(1, id)]}),
            "add_lower_pass is not",
        ),
        (lambda: tvm.build_config(add_lower_pass=[(1, id)]), "add_lower_pass is not offered"),
        (lambda: relax.transform.LegalizeOps({"relax.add": id}), "customize_legalize_map is not offered"),
        (lambda: relax.transform.BindParams("main", {"y": 1})(negation()), "main has no parameter 'y'"),
        (lambda: graph_executor.create("{}", relay.build(negation()), tvm.cpu()), "not this library's own"),
        (skip_a_loop, "debug_skip_region is not offered"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(call, message):
    with pytest.raises(tvm.TVMError, match=message):
        call()


def test_a_pipeline_runs_and_passes_over_marked_functions():
    @relay.transform.function_pass(opt_level=0)
    def doubled(function, mod, context):
        return relay.Function(function.params, function.body + function.body)

    marked = tvm.IRModule.from_expr(negation()["main"].with_attr("SkipOptimization", 1))
    for mod, expected in [(negation(), [-2, -4]), (marked, [-1, -2])]:
        machine = relax.VirtualMachine(relax.build(mod, "llvm", relax_pipeline=doubled), tvm.cpu())
        assert machine["main"](np.float32([1, 2])).numpy().tolist() == expected


def test_assert_allclose_compares_shapes():
    with pytest.raises(AssertionError, match="the shapes differ"):
        tvm.testing.assert_allclose(np.ones(3), 1.0)
