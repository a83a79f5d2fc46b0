"""What TVM's executors hold between calls: inputs, outputs and weights."""

import zipfile

import numpy as np
import pytest

import ferrule
from ferrule import tvm
from ferrule.tvm import relax, relay
from ferrule.tvm.contrib import graph_executor
from ferrule.tvm.runtime.vm import Executable, VirtualMachine

X = np.float32([[1, 2, 3], [-4, 5, 0]])
W, B = np.float32([[1, 0, 2], [-1, 3, 1]]), np.float32([10, 20])


def layer():
    x, w, b = (relay.var(name, shape=value.shape) for name, value in {"x": X, "w": W, "b": B}.items())
    return tvm.IRModule.from_expr(relay.Function([x, w, b], relay.nn.dense(x, w) + b))


def built(w=W, target="llvm"):
    return relay.build(layer(), target, params={"w": w, "b": B})


def executor(library):
    return graph_executor.GraphModule(library["default"](tvm.cpu()))


def result(module, **inputs):
    module.run(**inputs)
    return module.get_output(0)


def check(got, x=X, w=W, b=B):
    np.testing.assert_array_equal(got.numpy(), x @ w.T + b, strict=True)


def test_handles_follow_later_runs(backend):
    library = built(target="llvm" if backend == "cpu" else backend)
    device = tvm.device(backend)
    assert device.exist
    module = graph_executor.GraphModule(library["default"](device))
    given, output = module.get_input("x"), module.get_output(0)
    given.copyfrom(X)
    module.run()
    check(output)
    module.run(x=tvm.nd.array(2 * X, device))
    check(output, 2 * X)
    assert given.numpy().tolist() == (2 * X).tolist()
    module.run(w=-W)
    check(output, 2 * X, -W)


def test_a_handle_follows_an_open_size():
    x = relay.var("x", shape=(relay.Any(),))
    module = executor(relay.build(tvm.IRModule.from_expr(-x), "llvm"))
    output = result(module, x=[1, 2])
    module.run(x=[3, 4, 5])
    assert output.numpy().tolist() == [-3, -4, -5]


def test_outputs_are_numbered_through_tuples_and_share_no_memory():
    x = relay.var("x", shape=(2,))
    module = executor(relay.build(tvm.IRModule.from_expr(relay.Tuple([x, relay.Tuple([x, -x])])), "llvm"))
    assert module.get_num_outputs() == 3
    first = result(module, x=B)
    module.set_input("x", [0, 0])
    module.get_output(1).copyfrom([7, 7])
    assert (first.numpy().tolist(), module.get_output(2).numpy().tolist()) == ([10, 20], [-10, -20])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
@pytest.mark.parametrize("kind", ["graph", "vm", "relax"])
def test_set_input_copies_and_converts(kind, dtype):
    data = X.astype(dtype)
    if kind == "graph":
        (module := executor(built())).set_input("x", data)
        data[:] = 9
        check(result(module))
        return
    compile = relay.vm.compile if kind == "vm" else relax.build
    machine = VirtualMachine(compile(layer(), "llvm", params={"w": W, "b": B}), tvm.cpu())
    machine.set_input("main", data)
    data[:] = 9
    machine.invoke_stateful("main")
    check(machine.get_outputs("main"))


def test_zero_copy_uses_the_callers_arrays():
    module, given, output = executor(built()), tvm.nd.empty(X.shape), tvm.nd.empty((2, 2))
    module.set_input_zero_copy("x", given)
    module.set_output_zero_copy(0, output)
    given.copyfrom(X)
    module.run()
    check(output)
    with pytest.raises(tvm.TVMError, match="cannot share an array of float64"):
        module.set_input_zero_copy("x", tvm.nd.empty(X.shape, "float64"))


@pytest.mark.parametrize("is_saved", [False, True])
def test_bound_weights_take_new_values(is_saved, tmp_path):
    library = built()
    if is_saved:
        library.export_library(tmp_path / "model.so")
        library = tvm.runtime.load_module(tmp_path / "model.so")
    module, other = executor(library), executor(library)
    check(result(module, x=X, w=3 * W), w=3 * W)
    module.load_params(relay.save_param_dict({"b": -B}))
    check(result(module), w=3 * W, b=-B)
    module.get_input("w").copyfrom(5 * W)
    check(result(module), w=5 * W, b=-B)
    check(result(module, w=W, b=B))
    check(result(other, x=X))
    with pytest.raises(tvm.TVMError, match=r"'w' has shape \[2, 3\], not \[3, 2\]"):
        module.set_input("w", W.T)


def test_the_params_of_one_build_serve_another():
    module, params = executor(built()), built(7 * W).get_params()
    module.load_params(relay.save_param_dict(params))
    check(result(module, x=X), w=7 * W)
    check(result(module, w=-W, **params), w=-W)


def test_the_same_weights_cost_no_compile(monkeypatch):
    graph, library, params = built()
    module = graph_executor.create(graph, library, tvm.cpu())
    monkeypatch.delattr(ferrule, "compile")
    module.set_input(**params)
    check(result(module, x=X, w=W))


def test_an_archive_without_its_source_refuses_new_weights(tmp_path):
    built().export_library(tmp_path / "whole.so")
    with zipfile.ZipFile(tmp_path / "whole.so") as whole, zipfile.ZipFile(tmp_path / "bare.so", "w") as bare:
        for name in ("manifest.json", "0.frl"):
            bare.writestr(name, whole.read(name))
    module = executor(tvm.runtime.load_module(tmp_path / "bare.so"))
    check(result(module, x=X))
    with pytest.raises(ferrule.UnsupportedError, match="'w' is a constant of this library"):
        module.set_input("w", -W)


def test_a_virtual_machine_takes_new_weights():
    saved = relay.vm.compile(layer(), "llvm", params={"w": W}).save()
    machine = VirtualMachine(Executable.load_exec(*saved), tvm.cpu())
    check(machine.run(X, B))
    check(machine.run(X, B, w=-W), w=-W)
    machine.load_params({"w": 2 * W, "b": -B})
    check(machine.run(X), w=2 * W, b=-B)
    with pytest.raises(tvm.TVMError, match="main has no input 'v'"):
        machine.load_params({"v": W})


def test_bfloat16_params_keep_their_dtype():
    value = tvm.nd.empty((2,), "bfloat16").copyfrom(B)
    loaded = relay.load_param_dict(relay.save_param_dict({"b": value}))["b"]
    assert (loaded.dtype, loaded.numpy().tolist()) == ("bfloat16", [10, 20])
