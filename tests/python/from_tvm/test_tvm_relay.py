"""Relay's language, its executors and its passes."""

import pickle

import numpy as np
import pytest

from ferrule import tvm
from ferrule.tvm import relay
from ferrule.tvm.contrib import graph_executor, graph_runtime
from ferrule.tvm.relay import analysis, transform
from ferrule.tvm.relay.backend.interpreter import ConstructorValue, RefValue, TensorValue, TupleValue
from ferrule.tvm.relay.testing import add_nat_definitions, count, make_nat_expr, run_infer_type, run_opt_pass

I32 = relay.scalar_type("int32")
executors = pytest.mark.parametrize("kind", ["debug", "vm"])


def items(value):
    """Of a list."""
    return [value[0], *items(value[1])] if len(value) else []


def numbers(value):
    return [item.numpy().tolist() for item in items(value)]


def list_of(prelude, values):
    return prelude.cons(relay.const(values[0]), list_of(prelude, values[1:])) if values else prelude.nil()


def function(formula, *types):
    params = [relay.Var(f"x{i}", type) for i, type in enumerate(types)]
    return relay.Function(params, formula(*params))


# ---- Nodes ----


def test_nodes_keep_what_they_are_given_and_survive_json():
    a, x = relay.TypeVar("a"), relay.var("x", shape=(tvm.var("n"), 2))
    params, cell = tvm.convert([x]), relay.Var("cell")
    body = relay.Let(cell, relay.RefCreate(x), relay.If(relay.const(True), relay.RefRead(cell), -x))
    whole = relay.Function(params, relay.TupleGetItem(relay.Tuple([body, body]), 1), None, [a])
    assert whole.params == params != tvm.convert([x])
    assert (whole.ret_type, whole.span, whole.body.index) == (None, None, 1)
    for copy in (tvm.load_json(tvm.save_json(whole)), pickle.loads(pickle.dumps(whole))):
        assert copy != whole
        assert analysis.alpha_equal(copy, whole)
        assert analysis.structural_hash(copy) == analysis.structural_hash(whole)
        first, second = copy.body.tuple_value.fields
        assert first == second
        assert first.value.value == copy.params[0]
        assert first.body.false_branch.op.name == "negative"
        assert copy.params[0].type_annotation.shape[0].name == "n"
    assert analysis.graph_equal(relay.exp(x), tvm.load_json(tvm.save_json(relay.exp(x))))
    assert not analysis.alpha_equal(relay.exp(x), tvm.load_json(tvm.save_json(relay.exp(x))))


def test_types_are_equal_but_for_bound_names():
    a, b = relay.TypeVar("a"), relay.TypeVar("b")
    assert relay.FuncType([a], a, [a]) == relay.FuncType([b], b, [b]) != relay.FuncType([a], b, [a, b])
    assert relay.TensorType((2, 3)) == relay.TensorType([2, 3], "float32") != relay.TensorType((2, 3), "int8")
    assert relay.ty.is_dynamic(relay.TupleType([relay.TensorType((relay.Any(),))]))


def test_kinds():
    mod, box, a = relay.Module(), relay.GlobalTypeVar("Box"), relay.TypeVar("a")
    shape = relay.TypeVar("s", relay.Kind.Shape)
    mod[box] = relay.TypeData(box, [a], [relay.Constructor("Boxed", [a], box)])
    relation = relay.TypeRelation(tvm.get_env_func("tvm.relay.type_relation.Identity"), [a, a], 1, None)
    kinds = [analysis.check_kind(type, mod) for type in (box, mod[box], box(I32), shape, relation)]
    assert [kind.name for kind in kinds] == ["AdtHandle", "TypeData", "Type", "Shape", "Constraint"]
    for wrong in (box(), box(shape), a(I32), relay.RefType(shape), relay.FuncType([], a, [], [a])):
        with pytest.raises(tvm.TVMError):
            analysis.check_kind(wrong, mod)


def test_variables_and_features():
    a, (x, y, z) = relay.TypeVar("a"), map(relay.Var, "xyz")
    whole = relay.Function([x], relay.Let(y, z + x, y), relay.RefType(a))
    assert (analysis.free_vars(whole), analysis.bound_vars(whole)) == ([z], [x, y])
    assert (analysis.free_type_vars(whole), analysis.bound_type_vars(whole)) == ([a], [])
    assert analysis.well_formed(whole)
    assert not analysis.well_formed(relay.Let(x, whole, x))
    assert {f.name for f in analysis.detect_feature(whole)} == {"fVar", "fFunction", "fLet", "fCall", "fOp"}
    seen = []
    analysis.post_order_visit(z + x, seen.append)
    assert seen[:3] == [z, x, relay.op.get("add")]


def test_inference_reaches_every_part():
    n, builder = tvm.var("n"), relay.ScopeBuilder()
    x, f = relay.var("x", shape=(n, 4)), relay.var("f")
    total = builder.let("total", relay.sum(x, 1))
    builder.ret(relay.Tuple([total, f(total)]))
    rows = relay.TensorType((n,))
    typed = run_infer_type(relay.Function([x, f], builder.get(), relay.TupleType([rows, I32])))
    assert typed.body.var.checked_type == typed.body.value.checked_type == rows
    assert typed.body.value.type_args == [x.type_annotation]
    assert typed.params[1].type_annotation.ret_type == I32
    assert run_infer_type(function(relay.exp, rows)).checked_type == relay.FuncType([rows], rows)


def test_only_the_oldest_module_checks_as_it_goes():
    wrong = function(lambda x: x + relay.const(1.0), I32)
    lazy = tvm.IRModule.from_expr(wrong)
    for fails in (lambda: relay.Module.from_expr(wrong), lambda: transform.InferType()(lazy)):
        with pytest.raises(tvm.TVMError, match=r"(?s)dtypes differ: i32 vs f32.*test_tvm_relay.py"):
            fails()


# ---- Running ----


@executors
def test_recursion_and_loops(kind):
    mod, gcd, builder = tvm.IRModule(), relay.GlobalVar("gcd"), relay.ScopeBuilder()
    a, b = relay.var("a", "int32"), relay.var("b", "int32")
    with builder.if_scope(relay.equal(b, relay.const(0))):
        builder.ret(a)
    with builder.else_scope():
        builder.ret(gcd(b, relay.mod(a, b)))
    mod[gcd] = relay.Function([a, b], builder.get(), I32)
    executor = relay.create_executor(kind, mod)
    assert executor.evaluate(gcd)(84, b=np.int32(36)).numpy() == 12
    assert executor.evaluate(gcd(a, relay.const(10)), {a: relay.const(25)}).numpy() == 5

    rows = relay.var("rows", shape=(relay.Any(),), dtype="int32")
    loop = relay.loops.while_loop(
        lambda i, _: i < b,
        [a, rows],
        lambda i, x: (i + relay.const(1), relay.concatenate([x, relay.reshape(i * i, [1])], 0)),
    )
    squares = executor.evaluate(
        relay.Function([b], relay.TupleGetItem(loop(relay.const(1), relay.const([0])), 1))
    )
    assert squares(5).numpy().tolist() == [0, 1, 4, 9, 16]


@executors
def test_references_and_closures(kind):
    cell, x = relay.Var("cell"), relay.var("x", "int32")
    adds = relay.Function(
        [x], relay.Let(relay.Var("_"), relay.RefWrite(cell, relay.RefRead(cell) + x), relay.RefRead(cell))
    )
    total = relay.create_executor(kind).evaluate(relay.Let(cell, relay.RefCreate(relay.const(10)), adds))
    assert [total(n).numpy() for n in (1, 5)] == [11, 16]


def test_one_polymorphic_handle_takes_every_kind_of_value(rng):
    prelude, data = relay.Prelude(), rng.random(3, np.float32)
    same = relay.create_executor(mod=prelude.mod).evaluate(prelude.id)
    empty = ConstructorValue(prelude.nil.tag, [], prelude.nil)
    assert same(empty).constructor == prelude.nil
    one = same(ConstructorValue(prelude.cons.tag, [TensorValue(data), empty], None, []))
    assert (one.tag, numbers(one)) == (prelude.cons.tag, [data.tolist()])
    assert (same(RefValue(TensorValue(data))).value.asnumpy() == data).all()
    assert numbers(same(TupleValue(one, list_of(prelude, [4, 2])))[1]) == [4, 2]


@executors
def test_the_prelude(kind):
    p = relay.Prelude()
    run, xs, c = relay.create_executor(kind, p.mod).evaluate, list_of(p, [3, 1, 4, 1, 5]), relay.const
    minus, running = (
        function(relay.subtract, I32, I32),
        function(lambda s, x: relay.Tuple([s + x, s]), I32, I32),
    )
    halves = function(lambda n: relay.If(n > c(0), p.some(relay.Tuple([n / c(2), n])), p.none()), I32)
    tree = p.tmap(function(lambda x: x * x, I32), p.rose(c(2), p.cons(p.rose(c(3), p.nil()), p.nil())))
    scalars = [p.hd(p.tl(xs)), p.nth(xs, c(2)), p.length(xs), p.sum(xs), p.size(tree)]
    scalars += [p.foldl(minus, c(0), xs), p.foldr(minus, c(0), xs), p.foldr1(p.flip(minus), xs)]
    scalars += [p.iterate(p.compose(*[function(lambda x: x + x, I32)] * 2), c(3))(c(1))]
    assert [x.numpy() for x in run(relay.Tuple(scalars))] == [1, 4, 5, 14, 2, -14, 10, -4, 64]
    lists = [
        p.rev(xs),
        p.update(xs, c(1), c(9)),
        p.filter(function(lambda x: x > c(2), I32), p.concat(xs, xs)),
    ]
    lists += [p.unfoldr(halves, c(9)), p.unfoldl(halves, c(9))]
    lists += [relay.TupleGetItem(f(running, c(0), xs), 1) for f in (p.map_accuml, p.map_accumr)]
    assert [numbers(x) for x in run(relay.Tuple(lists))] == [
        [5, 1, 4, 1, 3],
        [3, 9, 4, 1, 5],
        [3, 4, 5, 3, 4, 5],
        [9, 4, 2, 1],
        [1, 2, 4, 9],
        [9, 8, 4, 3, 0],
        [11, 10, 6, 5, 0],
    ]
    assert [option.tag for option in items(run(p.map(p.some, xs)))] == [p.some.tag] * 5
    a, b = relay.TypeVar("a"), relay.TypeVar("b")
    assert p.mod[p.map].checked_type == relay.FuncType([relay.FuncType([a], b), p.l(a)], p.l(b), [a, b])


@executors
def test_naturals_and_patterns(kind):
    add_nat_definitions(p := relay.Prelude(relay.Module()))
    run, less = relay.create_executor(kind, p.mod).evaluate, relay.Var("less")
    assert count(p, run(p.add(p.double(make_nat_expr(p, 3)), make_nat_expr(p, 1)))) == 7
    two_less = relay.PatternConstructor(p.s, [relay.PatternConstructor(p.s, [relay.PatternVar(less)])])
    clauses = [relay.Clause(two_less, less), relay.Clause(relay.PatternWildcard(), p.z())]
    minus_two = run(function(lambda n: relay.Match(n, clauses), p.nat()))
    assert [count(minus_two(relay.testing.make_nat_value(p, n))) for n in (0, 1, 2, 5000)] == [0, 0, 0, 4998]
    with pytest.raises(tvm.TVMError, match="not exhaustive"):
        run(relay.Match(p.z(), clauses[:1]))


def test_tensor_arrays(rng):
    p, data = relay.Prelude(), rng.random((4, 3), np.float32)
    x = relay.var("x", shape=data.shape)

    def named(name, *args):
        return p.get_var(name, "float32")(*args)

    rows = named("tensor_array_unstack_tensor2", x)
    empty, matrix = named("tensor_array", relay.const(2)), named("tensor2", x)
    pieces = named("tensor_array_split", empty, matrix, relay.const([1, 3]))
    results = [
        named("tensor_array_gather", rows, relay.const([3, 0])),
        named("tensor_array_stack", named("tensor_array_scatter", empty, relay.const([1, 0]), rows)),
        named("tensor_array_read", pieces, relay.const(1)),
        named("tensor_array_concat", named("tensor_array_write", pieces, relay.const(1), matrix)),
    ]
    got = relay.create_executor("vm", p.mod).evaluate(relay.Function([x], relay.Tuple(results)))(data)
    for result, want in zip(got, [data[[3, 0]], data[[1, 0]], data[1:], data[[0, 0, 1, 2, 3]]], strict=True):
        assert result.tag == p.get_var("tensor2", "float32").tag
        np.testing.assert_array_equal(result[0].numpy(), want)


def layer(rng):
    x, w = relay.var("x", shape=(2, 3)), relay.var("w")
    y = relay.nn.dense(x, w, units=4)
    data, weight = rng.random((2, 3), np.float32), rng.random((4, 3), np.float32)
    return tvm.IRModule.from_expr(relay.Tuple([y, relay.Tuple([-y])])), data, weight


def test_the_graph_executor_in_both_generations(backend, rng, tmp_path):
    mod, data, weight = layer(rng)
    target = tvm.target.Target("llvm" if backend == "cpu" else backend, host="llvm")
    with tvm.transform.PassContext(opt_level=3):
        built = relay.build(mod, target, params={"w": tvm.nd.array(weight)})
    device = tvm.device(backend)
    assert device.exist
    built.export_library(tmp_path / "model.so")
    graph, lib, params = built
    loaded = tvm.runtime.load_module(tmp_path / "model.so")
    for module in (
        graph_runtime.create(graph, lib, device),
        graph_executor.GraphModule(loaded["default"](device)),
    ):
        module.set_input(w=weight, **params)
        module.set_input(0, tvm.nd.array(data, device))
        module.run()
        assert (module.get_num_inputs(), module.get_num_outputs()) == (1, 2)
        tvm.testing.assert_allclose(
            module.get_output(1, tvm.nd.empty((2, 4))).asnumpy(), -data @ weight.T, 1e-6
        )
    assert len(module.module.time_evaluator("run", device, number=1, repeat=3)().results) == 3


def test_the_graph_executors_mistakes_are_named(rng, tmp_path):
    mod, data, weight = layer(rng)
    module = graph_executor.GraphModule(relay.build(mod, "llvm")["default"](tvm.cpu()))
    (tmp_path / "other.so").write_bytes(b"\x7fELF")
    for mistake, message in [
        (lambda: module.get_output(0).numpy(), "has not been run"),
        (lambda: module.run(x=data), "missing input 'w'"),
        (lambda: module.set_input("y", data), "no input 'y'; there are 'x', 'w'"),
        (lambda: relay.build(mod, "opencl"), "no target 'opencl'"),
        (lambda: relay.build(mod, params={"x": weight}), "the value for 'x'"),
        (lambda: tvm.runtime.load_module(tmp_path / "other.so"), "must be built again"),
        (lambda: tvm.runtime.load_module(tmp_path / "absent.so"), "cannot read"),
    ]:
        with pytest.raises(tvm.TVMError, match=message):
            mistake()
    module.load_params(relay.save_param_dict({"w": weight}))
    module.run(x=data.astype("float64"))
    tvm.testing.assert_allclose(module.get_output(0).numpy(), data @ weight.T, 1e-6)


def test_the_virtual_machine_is_saved_with_its_constructors():
    p = relay.Prelude()
    p.mod["main"] = function(lambda xs, n: p.cons(n, p.rev(xs)), p.l(I32), I32)
    code, lib = relay.vm.compile(p.mod, "llvm").save()
    machine = tvm.runtime.vm.VirtualMachine(tvm.runtime.vm.Executable.load_exec(code, lib), tvm.cpu())
    adt = tvm.runtime.container.ADT
    given = adt(p.cons.tag, [np.array(1, "int32"), adt(p.nil.tag, [])])
    result = machine.run(machine.invoke("main", given, 2), x1=3)
    assert (type(result), result.tag, numbers(result)) == (adt, p.cons.tag, [3, 1, 2])


def test_a_network_from_the_helpers(rng):
    mod, params = relay.testing.resnet.get_workload(2, 10, image_shape=(3, 32, 32))
    data = rng.standard_normal((2, 3, 32, 32), np.float32)
    fast, plain = (
        relay.create_executor(kind, mod, params=params).evaluate()(data) for kind in ("graph", "debug")
    )
    assert fast.numpy().std() > 1e-3
    tvm.testing.assert_allclose(fast.numpy(), plain.numpy(), 1e-4)


# The counts are those of torchvision's SqueezeNets, and of the network in the paper on deep Q-learning.
@pytest.mark.parametrize(
    ("network", "options", "count"),
    [("squeezenet", {}, 1_248_424), ("squeezenet", {"version": "1.1"}, 1_235_496), ("dqn", {}, 1_693_362)],
)
def test_a_network_has_its_published_size(network, options, count):
    _, params = getattr(relay.testing, network).get_workload(1, **options)
    assert sum(x.numpy().size for x in params.values()) == count


def test_vgg_has_the_layers_that_it_is_named_for():
    _, params = relay.testing.vgg.get_workload(1, image_shape=(3, 32, 32), num_layers=13)
    assert sum(name.endswith("weight") for name in params) == 13


def test_an_executor_converts_an_array_only_if_its_numbers_stay():
    x = relay.var("x", shape=(1,), dtype="uint8")
    same = relay.create_executor("graph").evaluate(relay.Function([x], x))
    assert same(np.int64([200])).numpy().tolist() == [200]
    with pytest.raises(tvm.TVMError, match="takes uint8"):
        same(np.int64([300]))


# ---- Passes ----


def test_passes_change_what_they_say():
    x, y, c = relay.var("x", "int32"), relay.Var("y"), relay.const
    shared = x + c(1)
    for step, before, after in [
        (transform.FoldConstant(), relay.Let(y, c(2) * c(3), x + relay.negative(y)), x + c(-6)),
        (transform.DeadCodeElimination(), relay.Let(y, shared, x * x), x * x),
        (transform.EliminateCommonSubexpr(), (x + c(1)) * (x + c(1)), shared * shared),
        (transform.ToGraphNormalForm(), relay.Let(y, x + c(1), y * y), shared * shared),
        (transform.FuseOps(), shared * shared, shared * shared),
    ]:
        tvm.ir.assert_structural_equal(run_opt_pass(before, step), after, map_free_vars=True)
    assert relay.ir_pass.fold_constant(relay.negative(c(2))).data.asnumpy() == -2
    optimised, _ = relay.optimize(tvm.IRModule.from_expr(shared * shared), "llvm")
    assert "fused" in optimised.astext()
    assert relay.create_executor(mod=optimised).evaluate()(4).numpy() == 25
    flat = run_opt_pass(shared * shared, transform.ToANormalForm())
    assert flat.body.value.args == [flat.var, flat.var]
    p = relay.Prelude()
    p.mod["main"] = p.rev(p.nil())
    kept = transform.RemoveUnusedFunctions()(p.mod).get_global_vars()
    assert {var.name_hint for var in kept} == {"main", "rev", "foldl"}


def test_users_passes_and_the_context():
    class Squares(relay.ExprMutator):
        def visit_call(self, call):
            call = super().visit_call(call)
            return call.args[0] * call.args[0] if call.op.name == "abs" else call

    class Counter(relay.ExprVisitor):
        calls = 0

        def visit_call(self, call):
            self.calls += 1
            super().visit_call(call)

    @transform.function_pass(opt_level=3)
    class Rewrite:
        def transform_function(self, func, mod, ctx):
            return Squares().visit(func)

    mod = tvm.IRModule.from_expr(function(lambda x: relay.stack([relay.abs(x), x], 0), I32))
    for options, first in [
        ({}, 3),
        ({"opt_level": 3}, 9),
        ({"opt_level": 3, "disabled_pass": ["Rewrite"]}, 3),
    ]:
        with tvm.transform.PassContext(**options):
            changed = tvm.transform.Sequential([transform.InferType(), Rewrite()])(mod)
        assert relay.create_executor(mod=changed).evaluate()(-3).numpy().tolist() == [first, -3]
    (counter := Counter()).visit(mod["main"])
    assert counter.calls == 2
