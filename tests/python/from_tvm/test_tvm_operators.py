"""TVM's operators give numpy's and PyTorch's results, with the type that was inferred for them."""

import numpy as np
import pytest

import ferrule
import tvm_operator_cases as cases
from ferrule import tvm
from ferrule.tvm import relax, relay, te, topi


def each_of(*tables):
    merged = {name: case for table in tables for name, case in table.items()}
    return pytest.mark.parametrize(("operands", "call", "reference"), merged.values(), ids=merged)


def arrays_for(operands, rng):
    return [rng.standard_normal(x, np.float32) if isinstance(x, tuple) else np.asarray(x) for x in operands]


def check(results, types, expected):
    """Sums of some tens of f32 terms, in another order."""
    expected = expected if isinstance(expected, list | tuple) else [expected]
    for got, type, want in zip(results, types, expected, strict=True):
        np.testing.assert_allclose(got.numpy(), np.asarray(want), rtol=2e-5, atol=2e-5, strict=True)
        assert type.dtype == got.dtype
        sizes = zip(type.shape or [None] * got.ndim if got.ndim else (), got.shape, strict=True)
        assert all(size == actual for size, actual in sizes if isinstance(size, tvm.tir.IntImm))


def listed(value):
    return list(value.fields) if hasattr(type(value), "fields") else [value]


@each_of(cases.EVERYWHERE, cases.RELAY_AND_TOPI, cases.RELAY_AND_RELAX, cases.RELAY)
def test_relay(operands, call, reference, rng):
    arrays = arrays_for(operands, rng)
    params = [relay.var(f"x{i}", shape=x.shape, dtype=x.dtype) for i, x in enumerate(arrays)]
    function = relay.testing.run_infer_type(relay.Function(params, call(relay, *params)))
    result = relay.create_executor("graph").evaluate(function)(*arrays)
    check(listed(result), listed(function.ret_type), reference(*arrays))


@each_of(cases.EVERYWHERE, cases.RELAY_AND_RELAX, cases.RELAX)
def test_relax(operands, call, reference, rng):
    arrays, builder = arrays_for(operands, rng), relax.BlockBuilder()
    params = [relax.Var(f"x{i}", relax.TensorType(x.shape, x.dtype)) for i, x in enumerate(arrays)]
    with builder.function("main", params):
        builder.emit_func_output(output := builder.emit(call(relax.op, *params)))
    result = relax.VirtualMachine(relax.build(builder.get(), "llvm"), tvm.cpu())["main"](*arrays)
    check(listed(result), listed(output.ty), reference(*arrays))


@each_of(cases.EVERYWHERE, cases.RELAY_AND_TOPI, cases.TOPI)
def test_topi(operands, call, reference, rng):
    """Each stage that has loops is split, so its own formula runs and not the library's kernel."""
    arrays = arrays_for(operands, rng)
    inputs = [te.placeholder(x.shape, x.dtype) for x in arrays]
    outputs = call(topi, *inputs)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    schedule = topi.generic.schedule_injective(outputs)
    for stage in schedule.stages:
        if stage.op.axis:
            stage.split(stage.op.axis[-1], 2)
    results = [tvm.nd.empty(x.shape, x.dtype) for x in outputs]
    tvm.build(schedule, inputs + outputs)(*map(tvm.nd.array, arrays), *results)
    check(results, outputs, reference(*arrays))


def test_the_references_of_topi(rng):
    x, w = arrays_for([cases.IMAGE, (4, 2, 3, 3)], rng)
    conv = cases.by_torch(lambda x, w: cases.nn.conv2d(x, w.reshape(8, 1, 3, 3), None, 2, 1, groups=4))
    for got, want in [
        (topi.testing.depthwise_conv2d_python_nchw(x, w, 2, "SAME"), conv(x, w)),
        (topi.testing.softmax_python(x, -1), cases.by_torch(lambda x: x.softmax(-1))(x)),
        (topi.testing.strided_slice_python(x, [1, 3], [2, 0], [1, -2]), x[1:2, 3:0:-2]),
        (topi.testing.upsampling_python(x, 2), x.repeat(2, 2).repeat(2, 3)),
    ]:
        np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-5, strict=True)


def test_attributes_describe_weights_that_have_no_annotation():
    n = te.var("n")
    x = relay.var("x", shape=(n, 6, 9, 9))
    x = relay.nn.conv2d(x, relay.var("w"), channels=8, kernel_size=(3, 2), groups=2, kernel_layout="HWIO")
    x = relay.nn.batch_norm(x, *map(relay.var, "abcd"))[0]
    x = relay.nn.bias_add(relay.nn.dense(relay.nn.batch_flatten(x), relay.var("v"), units=5), relay.var("e"))
    main = relay.transform.InferType()(tvm.IRModule.from_expr(x))["main"]
    assert [param.type_annotation.concrete_shape for param in main.params[1:]] == [
        (3, 2, 3, 8),
        *[(8,)] * 4,
        (5, 8 * 7 * 8),
        (5,),
    ]
    assert main.ret_type == relay.TensorType((n, 5))


@pytest.mark.parametrize(
    ("call", "shape", "expected"),
    [
        (lambda x: x + relay.ones((3, 2), "float32"), (1,), lambda x: x + np.ones((3, 2))),
        (lambda x: relay.concatenate([x, x * x], 0), (3, 2), lambda x: np.concatenate([x, x * x])),
        (lambda x: relay.reshape(x, (-1, 2)), (3, 4), lambda x: x.reshape(-1, 2)),
        (lambda x: relay.split(x, 2, 1)[1], (3, 4), lambda x: x[:, 2:]),
        (lambda x: relay.take(relay.shape_of(x), relay.const(1)), (3, 4), lambda _: 4),
        (lambda x: relay.nn.global_max_pool2d(x), (2, 3, 4, 5), lambda x: x.max((2, 3), keepdims=True)),
    ],
)
def test_sizes_that_may_be_anything(call, shape, expected, rng):
    x, value = relay.var("x", shape=[relay.Any()] * len(shape)), rng.standard_normal(shape, np.float32)
    result = relay.create_executor("vm", tvm.IRModule.from_expr(call(x))).evaluate()(value)
    np.testing.assert_allclose(result.numpy(), expected(value), rtol=1e-6)


def test_a_call_shows_its_operator_operands_and_attributes():
    x, y = relay.var("x", shape=(2, 3)), relay.var("y", shape=(2, 3))
    call = relay.nn.leaky_relu(relay.concatenate([x, y], 1), alpha=0.25)
    assert (call.op, call.op.name, call.attrs.alpha) == (relay.op.get("nn.leaky_relu"), "nn.leaky_relu", 0.25)
    assert call.args[0].args[0].fields == [x, y]
    assert relay.transpose(x, (1, 0)).attrs.axes == [1, 0]
    assert "alpha=0.25" in call.astext()
    assert ferrule.ir.structural_equal(ferrule.ir.parse(call.astext()), call._node, pair_free=True)
    assert tvm.ir.structural_equal(relay.Call(tvm.ir.Op.get("nn.softmax"), [x]), relay.nn.softmax(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x + 1, "got int; convert it with const"),
        (lambda x: relay.sum(x, x), "axis cannot be an expression"),
        (lambda x: relay.sum(x, axes=1), "relay.sum: .*axes"),
        (lambda x: relay.split(x, 2, 1), "(?s)3 does not divide into 2.*test_tvm_operators.py"),
        (lambda x: relay.nn.bias_add(x, relay.zeros((2,), "float32")), r"the bias must have shape \[3\]"),
        (lambda x: relay.nn.max_pool2d(x), "NCHW has 4 axes, but the tensor has 2"),
        (lambda x: relay.layout_transform(x, "AB", "AC"), "does not convert"),
        (lambda x: relay.take(x, relay.const(0), mode="round"), "mode cannot be 'round'; it may be clip"),
        (lambda x: relay.reshape(x, (0, 0, 0)), "more axes than the 2"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tvm.TVMError, match=message):
        relay.testing.run_infer_type(call(relay.var("x", shape=(2, 3))))
