"""Relax: types, the block builder, scripts and the virtual machine."""

import numpy as np
import pytest

from ferrule import tvm
from ferrule.tvm import relax, te, tirx, topi
from ferrule.tvm.script import ir as script
from ferrule.tvm.script import relax as R  # noqa: N812 - TVM's custom.
from ferrule.tvm.script import tirx as T  # noqa: N812

op, F32 = relax.op, "float32"
m, n, k = (tirx.Var(name, "int64") for name in "mnk")
HELD, UNRANKED = relax.Var("s", relax.ShapeType(ndim=2)), relax.Var("s", relax.ShapeType())
DEVICE = tvm.ir.VDevice("llvm")


def infer(call, *types):
    return relax.BlockBuilder().normalize(call(*(relax.Var("x", type) for type in types))).ty


def run(mod, *arrays, name="main"):
    return relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())[name](*map(tvm.runtime.tensor, arrays))


# The expected types are those that TVM 0.26 gives.
@pytest.mark.parametrize(
    ("call", "operands", "expected"),
    [
        (op.add, [R.Tensor((m, 1), F32), R.Tensor((n,), F32, DEVICE)], R.Tensor((m, n), F32, DEVICE)),
        (op.add, [R.Tensor((m, n), F32), R.Tensor((k,), F32)], R.Tensor(F32, ndim=2)),
        (op.add, [R.Tensor((2, 3), F32), R.Tensor(ndim=2)], R.Tensor(ndim=2)),
        (op.less, [R.Tensor((2, 3)), R.Tensor((3,), F32)], R.Tensor((2, 3), "bool")),
        (op.exp, [R.Tensor(UNRANKED, F32)], R.Tensor(UNRANKED, F32)),
        (op.flatten, [R.Tensor((m, 2, n))], R.Tensor((n * m * 2,))),
        (op.cumsum, [R.Tensor((m, n), "int8")], R.Tensor((m * n,), "int8")),
        (op.squeeze, [R.Tensor((m, 1), F32)], R.Tensor(F32)),
        (op.matmul, [R.Tensor((5, m, k), F32), R.Tensor((k,), F32)], R.Tensor((5, m), F32)),
        (lambda x: op.tile(x, (2, 3)), [R.Tensor(F32)], R.Tensor(F32)),
        (lambda x: op.mean(x, keepdims=True), [R.Tensor(HELD, F32)], R.Tensor((1, 1), F32)),
        (lambda x: op.reshape(x, HELD), [R.Tensor((6,), F32)], R.Tensor(HELD, F32)),
        (lambda *x: op.concat(x, 1), [R.Tensor((m, n)), R.Tensor((m, 2))], R.Tensor((m, n + 2))),
        (lambda *x: op.concat(x, 1), [R.Tensor((m, n)), R.Tensor((k, 2))], R.Tensor(ndim=2)),
        (op.concat, [R.Tuple(R.Tensor((2, 3), F32), R.Tensor((1, 3), F32))], R.Tensor((3, 3), F32)),
        (
            op.nn.conv2d,
            [R.Tensor((m, 3, n, 9), F32), R.Tensor((4, 3, 3, 3), F32)],
            R.Tensor((m, 4, n - 2, 7), F32),
        ),
        (
            lambda x: op.median(x, [0]),
            [R.Tensor((m, n), F32)],
            R.Tuple(R.Tensor((n,), F32), R.Tensor((n,), "int64")),
        ),
        (lambda x: op.median(x, keepdims=True), [R.Tensor(F32)], R.Tuple(R.Tensor(F32), R.Tensor("int64"))),
    ],
)
def test_types(call, operands, expected):
    tvm.ir.assert_structural_equal(infer(call, *operands), expected)


@pytest.mark.parametrize(
    ("call", "operands", "error"),
    [
        (lambda x: op.sum(x, [1, -1]), [R.Tensor(F32, ndim=2)], ValueError),
        (op.add, [R.Tensor((2,), F32), R.Tensor((3,), F32)], ValueError),
        (op.add, [R.Tensor((2,), F32), R.Tensor((2,), "int32")], TypeError),
        (op.exp, [R.Tensor((2,), "int32")], TypeError),
        (op.abs, [R.Shape((2,))], TypeError),
        (op.abs, [R.Object], TypeError),
        (op.cumsum, [R.Tensor((2,)), R.Tensor((2,))], TypeError),
    ],
)
def test_mistakes(call, operands, error):
    with pytest.raises(error):
        infer(call, *operands)


def test_the_builder(rng, tmp_path):
    builder = relax.BlockBuilder()
    x, w = relax.Var("x", R.Tensor((m, 3), F32)), relax.Var("w", R.Tensor((3, 4), F32))
    with builder.function("layer", [x, w]):
        with builder.dataflow():
            hidden = builder.emit(op.nn.relu(op.matmul(x, w)) + relax.const(1.0))
            result = builder.emit_output(builder.emit_te(topi.sum, hidden, axis=1))
        layer = builder.emit_func_output(result)
    assert (type(hidden), type(result)) == (relax.DataflowVar, relax.Var)
    assert builder.lookup_binding(hidden).op == tvm.ir.Op.get("relax.add")

    def reversed_too(a):
        return te.compute(a.shape, lambda i: a[i] + a[a.shape[0] - 1 - i])

    anything, weight = relax.Var("x", R.Tensor(F32, ndim=2)), rng.standard_normal((3, 4), np.float32)
    with builder.function("main"):
        rows = builder.match_cast(anything, R.Tensor((n, 3), F32))
        sums = builder.emit(layer(rows, relax.const(weight)))
        builder.emit_func_output((builder.emit_te(reversed_too, sums), op.reshape(rows, (3, n))), [anything])
    assert sums.ty == R.Tensor((n,), F32)
    assert len(builder.get()["layer"].body.blocks[0].bindings) == 5

    data = rng.standard_normal((5, 3), np.float32)
    want = (np.maximum(data @ weight, 0) + 1).sum(1)
    relax.build(builder.finalize(), "llvm").export_library(tmp_path / "model.so")
    machine = relax.VirtualMachine(tvm.runtime.load_module(tmp_path / "model.so"), tvm.cpu())
    both, reshaped = machine["main"](data)
    tvm.testing.assert_allclose(both.numpy(), want + want[::-1], 1e-6)
    assert (reshaped.numpy() == data.reshape(3, 5)).all()
    machine.set_input("layer", data, weight)
    machine.invoke_stateful("layer")
    tvm.testing.assert_allclose(machine.get_outputs("layer").numpy(), want, 1e-6)
    with pytest.raises(ValueError, match="3"):
        machine["main"](data.T)


def test_a_script(rng):
    limit = 10.0

    @script.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor(("rows", 4), "float32")):  # noqa: N805
            rows = T.int64()
            cls = Module
            with R.dataflow():
                left, right = R.split(x, 2, axis=1)
                flat: R.Tensor((rows * 2,), "float32") = R.reshape(
                    R.nn.relu(left) + right * right, (rows * 2,)
                )
                R.output(flat)
            return cls.grow(flat), flat

        @R.function(private=True)
        def grow(x: R.Tensor(("n",), "float32")) -> R.Tensor(("n",), "float32"):  # noqa: N805
            if R.max(x) < R.const(limit):  # noqa: SIM108
                y = Module.grow(x + x)
            else:
                y = x
            return y

    data = rng.standard_normal((3, 4), np.float32)
    want = (np.maximum(data[:, :2], 0) + data[:, 2:] ** 2).ravel()
    grown, flat = run(relax.transform.LegalizeOps()(Module), data)
    tvm.testing.assert_allclose(flat.numpy(), want, 1e-6)
    tvm.testing.assert_allclose(grown.numpy(), want * 2 ** np.ceil(np.log2(limit / want.max())), 1e-6)
    assert Module["main"].attrs["global_symbol"] == "main"


def test_a_script_equals_what_the_builder_writes():
    @R.function
    def written(x: R.Tensor((2, 3), "float32")):
        y = R.exp(R.abs(x))
        return y  # noqa: RET504

    builder, x = relax.BlockBuilder(), relax.Var("x", R.Tensor((2, 3), F32))
    with builder.function("written", [x]):
        builder.emit_func_output(op.exp(builder.emit(op.abs(x))))
    tvm.ir.assert_structural_equal(builder.get()["written"], written)

    with pytest.raises(tvm.TVMError, match=r"(?s)cannot have `for _ in x:`.*test_tvm_relax.py, line"):

        @R.function
        def loops(x: R.Tensor):
            for _ in x:
                pass
            return x


def test_a_kernel_may_name_the_sizes_of_its_operands():
    builder, x = relax.BlockBuilder(), relax.Var("x", R.Tensor([n], F32))
    with builder.function("main", [x]):
        flipped = builder.emit_te(lambda a: te.compute((n,), lambda i: a[n - 1 - i]), x)
        builder.emit_func_output([flipped, relax.ShapeExpr([n * 2, 1])])
    flipped, shape = run(builder.get(), np.float32([1, 2, 3]))
    assert (flipped.numpy().tolist(), shape) == ([3, 2, 1], (6, 1))


def test_one_slope_serves_every_channel():
    x, slope = relax.Var("x", R.Tensor((1, 2), F32)), relax.Var("x", R.Tensor((1,), F32))
    mod = tvm.IRModule({"main": relax.Function([x, slope], op.nn.prelu(x, slope))})
    assert run(mod, np.float32([[-4, 3]]), np.float32([0.5])).numpy().tolist() == [[-2, 3]]


def test_an_error_points_at_the_line_that_caused_it():
    with pytest.raises(tvm.TVMError, match=r"test_tvm_relax\.py, line"):
        infer(op.nn.prelu, R.Tensor((1, 3), F32), R.Tensor((2,), F32))
