"""Text, JSON, equality and hashing, for every kind of node."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import ferrule
from ferrule import ir, ops
from ferrule.ir import Kind
from programs import parse, plain

N, M = ir.size("n"), ir.size("m m")
A, S, T = ir.TypeVar("a"), ir.TypeVar("a", Kind.Shape), ir.TypeVar("", Kind.BaseType)
TENSOR = ir.TensorType((1, N, M * N + 1, None), "float32")
X, Y = ir.Var("x", TENSOR), ir.Var("x")
SHAPE = ir.Var("a\nshape", ir.ShapeType(rank=2))
ATTRS = {
    "name": 'a "b"',
    "padding": (3, 4),
    "open": None,
    "flag": True,
    "ε": 1e-5,
    "to": np.dtype("f2"),
    "sizes": (N, 2),
}
RELATION = ir.TypeRelation("Broadcast", [A, ir.FuncType([], None), TENSOR], 2, ATTRS)
SHARED = ops.exp(X)
NAN_WITH_PAYLOAD = np.uint32([0xFFC00123]).view(np.float32)

NODES = [
    TENSOR,
    ir.TensorType(),
    ir.TensorType(rank=3, device="cuda:0"),
    ir.TensorType(S, T),
    ir.TensorType(SHAPE, "bfloat16", rank=2),
    ir.ShapeType(),
    ir.ShapeType((N, 2)),
    ir.TupleType([]),
    ir.TupleType([A]),
    ir.TupleType([A, ir.FuncType([], None), TENSOR, S, A]),
    ir.ArrayType(ir.RefType(A)),
    ir.FuncType([], TENSOR),
    ir.FuncType([A], ir.FuncType([], A), [A, S], [RELATION], [N]),
    A,
    ir.TypeVar("c", Kind.Constraint),
    ir.DataType("lower case", [A]),
    ir.TypeDef({"Leaf": [], "fn": [A, ir.DataType("Nat")]}, [A]),
    RELATION,
    ir.TypeRelation(None, [A], 1),
    ir.TypeRelation("add", [A, ir.Number(1), A], 2),
    X,
    ir.Global("a/b"),
    ir.Extern("f", ir.FuncType([A], A, [A])),
    ir.Constant([[1.5, -0.0], [np.inf, np.nan]]),
    ir.Constant(NAN_WITH_PAYLOAD),
    ir.Constant(np.arange(40, dtype=np.uint8)),
    ir.Constant(2**64 - 1, "uint64"),
    ir.Tuple([1, -(2**63), 1.0, -1e300, float("inf"), True]),
    ir.Shape((N - 1, ir.scalar("i64", ir.scalar("sqrt", ir.scalar("f32", M))))),
    ops.sum(X),
    ops.sum(X, axis=()),
    ops.cumsum(X, axis=-1, dtype="int8", exclusive=True),
    ops.pad(X, 0.0, before=(N // 2,), after=(ir.scalar("min", N % 3, M),), mode="edge"),
    ir.Tuple([SHARED, SHARED, ir.Tuple([Y])])[0],
    ir.Tuple([ops.exp(X), ops.exp(X), ir.Tuple([Y])])[0],
    ir.Construct("Nil")(ir.Array([]), ir.Array([X])),
    ir.Let([(Y, X), (None, ir.RefWrite(ir.RefNew(Y), ir.RefRead(X))), (None, (Y,))], ir.Let([(None, X)], Y)),
    ir.Tuple([ir.Let([(Y, 1)], Y), Y]),
    ir.If(X, ir.If(Y, SHARED, 2), SHARED) + SHARED,
    ir.Function([ir.Var(name) for name in "abcd"], (), ir.TupleType([])),
    ir.Function(
        [X], ir.Function([X], X), ir.FuncType([], A), [A], constraints=[RELATION], result_names=["y"]
    ),
    ir.Function([SHAPE, ir.Var("", ir.TensorType(SHAPE))], ir.Let([(Y, ir.Function([], Y()))], Y)),
    ir.Match(
        X, [(ir.ConstructorPattern("some", [ir.TuplePattern([Y, ir.WildcardPattern()])]), Y)], partial=True
    ),
    ir.Match(X, []),
    ir.Narrow(Y, TENSOR),
    ir.Require((N < 3) | ir.scalar("eq", M, 2 * N), "a\tmessage"),
    ir.WildcardPattern(),
    ir.TuplePattern([X]),
    ir.ConstructorPattern("Nil"),
    ir.Module(),
    ir.Module({"one": ir.Function([X], SHARED), "two": ir.Function([X], (SHARED, Y))}),
    ir.prelude(),
    N,
    M * N * 2 + ir.scalar("select", N < M, N, 7),
    ir.scalar("f16", N) * 0.1,
]


def test_the_examples_cover_every_kind_of_node():
    kinds = {
        cls for cls in map(ir.__dict__.get, ir.__all__) if isinstance(cls, type) and issubclass(cls, ir.Node)
    }
    saved = json.loads(ir.to_json(NODES))["nodes"]
    assert {entry["kind"] for entry in saved} == {cls.__name__ for cls in kinds - {ir.Node, ir.Type, ir.Expr}}


@pytest.mark.parametrize("node", NODES, ids=lambda node: type(node).__name__)
@pytest.mark.parametrize(
    ("save", "load"), [(ir.to_text, ir.parse), (ir.to_json, ir.from_json)], ids=["text", "json"]
)
def test_what_is_saved_reads_back_as_that_node_and_no_other(node, save, load):
    copy = load(save(node))
    assert type(copy) is type(node)
    assert [other for other in NODES if ir.structural_equal(other, copy, pair_free=True)] == [node], save(
        node
    )
    assert [other for other in NODES if ir.structural_hash(other) == ir.structural_hash(copy)] == [node]
    assert ir.to_text(load(save(copy))) == ir.to_text(copy)
    assert repr(copy) != ""


def test_nodes_give_back_what_they_were_made_of():
    params, result = [ir.Var(name) for name in "abcd"], ir.TupleType([])
    function = ir.Function(params, body := ir.Tuple([]), result, [A])
    assert (function.params, function.body, function.type_params) == (tuple(params), body, (A,))
    assert function.result_type == result
    assert function.body != ir.Tuple([])
    signature = ir.FuncType([TENSOR], None, [S], [RELATION])
    assert (signature.params, signature.result) == ((TENSOR,), None)
    assert (signature.type_params, signature.constraints) == ((S,), (RELATION,))
    assert (RELATION.name, RELATION.inputs, RELATION.attrs) == ("Broadcast", 2, ATTRS)
    assert RELATION.args == ir.TupleType(RELATION.args).items == (A, ir.FuncType([], None), TENSOR)
    assert (TENSOR.shape, TENSOR.rank, TENSOR.dtype) == ((1, N, N * M + 1, None), 4, np.float32)
    with pytest.raises(AttributeError, match="cannot be changed"):
        function.body = X


def test_equality_ignores_only_the_names_of_bound_variables():
    b = ir.TypeVar("b")
    assert ir.FuncType([A], A, [A]) == ir.FuncType([b], b, [b])
    assert hash(ir.FuncType([A], A, [A])) == hash(ir.FuncType([b], b, [b]))
    assert ir.FuncType([A], A) != ir.FuncType([b], b)
    assert ir.FuncType([A], b, [A, b]) != ir.FuncType([b], A, [A, b])
    assert ir.TensorType(["n"]) == ir.TensorType([N]) != ir.TensorType([ir.size("n", fresh=True)])
    assert not ir.structural_equal(-Y, -ir.Var("x"))
    assert ir.structural_equal(-Y, -ir.Var("z"), pair_free=True)
    assert not ir.structural_equal(Y + Y, Y + ir.Var("x"), pair_free=True)


def test_equality_does_not_depend_on_which_size_was_made_first():
    def flatten(a, b):
        x = ir.Var("x", ir.TensorType((a, b)))
        return ir.Function([x], ops.reshape(x, (a * b + 2 * a + b,)))

    assert ir.structural_equal(flatten(N, M), flatten(M, N))


def test_hashes_are_the_same_in_another_process():
    code = "from ferrule import ir; ir.size('first'); print(ir.structural_hash(ir.prelude()))"
    assert int(subprocess.check_output([sys.executable, "-c", code])) == ir.structural_hash(ir.prelude())


def test_json_keeps_sharing_across_lists_and_maps():
    plain_values = [None, True, -3, 2.5, float("-inf"), "é\0", [], {}, {"node": 1}]
    (table,), call, values = ir.from_json(
        ir.to_json([[{"sum": N + 10, "n": N, "x": X}], SHARED, plain_values])
    )
    assert list(table) == ["sum", "n", "x"]
    assert table["sum"].args == (table["n"], 10)
    assert call.args == (table["x"],)
    assert table["x"].type.shape[1] == table["n"] != N
    assert call.origin == SHARED.origin
    assert values == plain_values


def test_modules_pickle_and_compile_from_files(tmp_path):
    module = parse("fn @main(%n: i64[]) { return @range(0, %n) }")
    (tmp_path / "a").write_text(ir.to_json(module))
    (tmp_path / "b").write_text(ir.to_text(module))
    for source in (tmp_path / "a", tmp_path / "b", pickle.loads(pickle.dumps(module))):
        assert plain(ferrule.compile(source)(3)) == [0, 1, 2]


def test_long_chains_need_no_stack():
    x = ir.Var("x", ir.TensorType((), "int64"))
    nested = x
    for _ in range(30_000):
        nested = nested - x
    variables = [x] + [ir.Var() for _ in range(30_000)]
    lets = variables[-1]
    for var, before in zip(variables[:0:-1], variables[-2::-1], strict=True):
        lets = ir.Let([(var, before)], lets)
    function = ir.Function([x], nested)
    for copy in (ir.parse(ir.to_text(function)), ir.from_json(ir.to_json(function))):
        assert ir.structural_equal(copy, function)
    assert ir.infer_type(nested) == ir.infer_type(lets) == x.type
    assert ir.structural_equal(ir.from_json(ir.to_json(lets)), lets, pair_free=True)


def test_nesting_beyond_the_stack_is_an_error():
    deep, flag = ir.Number(0), ir.Var("flag", ir.TensorType((), "bool"))
    for _ in range(50_000):
        deep = ir.If(flag, 1, deep)
    for action in (ir.infer_type, ir.to_text, lambda _: parse("fn @f() { return " + "[" * 200_000)):
        with pytest.raises(ferrule.Error, match="nested too deep"):
            action(deep)


@pytest.mark.parametrize(
    ("text", "message", "column"),
    [
        ("fn @f() { return %x }", 'variable "x" is not defined', 18),
        ("fn @f() { if true { %x = 1  %x } else { %x } }", 'variable "x" is not defined', 41),
        ("fn @f() { if true { return 1 } else { 2 } }", "only a function's last line may return", 21),
        ("fn @f() { return if true { 1 } }", 'expected "else"', 32),
        ("fn @f() { return match 1 { 2 => 3 } }", "expected a pattern", 28),
        ("fn @f(%x: float[2]) { return %x }", 'there is no type "float"', 11),
        ("fn @f<'a: Colour>() { return 1 }", "expected a kind", 11),
        ("fn @f() { return sum(1, axes=[0]) }", r'no attribute "axes"; it has \[axis, keepdims\]', 25),
        ("fn @f() { return &0 }", "&0 is not defined", 18),
        ("fn @f() { return 1 } fn @f() { return 2 }", "defined twice", 25),
        ("type list { Nil }", "expected a name", 6),
        ("type List { A } use prelude", "the prelude defines type List too", 21),
        ("fn @f() { return 1", "found the end of the text", 19),
    ],
)
def test_a_syntax_error_points_at_line_and_column(text, message, column):
    with pytest.raises(ferrule.FormatError, match=f"{message}.*\n  at a.txt, line 3, column {column}$"):
        ir.parse(f"ferrule 1\n# A comment.\n{text}", "a.txt")


def test_a_later_version_is_refused():
    with pytest.raises(ferrule.FormatError, match="format version 2"):
        ir.from_json(json.dumps(json.loads(ir.to_json(X)) | {"ferrule": 2}))
    with pytest.raises(ferrule.FormatError, match="format version 2"):
        ir.parse("ferrule 2: type f32[]")


DAMAGED = """
    type Box<'a> { Box('a, f32[?]) }
    fn @f<'a>(%b: Box['a], %s: shape[k]) {
      Box(_, %v) = %b  return slice(%v, starts=[0], sizes=[k / 2], steps=[1]) }
    fn @main(%x: f32[n], %c: bool[]) {
      %r = ref([%x])
      %g = fn(%i: i8[]) { return if %c { %g(sub(%i, 1)) } else { match (%i, 2.0) { (_, %y) => %y } } }
      write(%r, extern("e", fn<'t>('t) -> 't where (Identity('t -> 't)))(read(%r)))
      return @f(Box(%g, narrow(%x, f32[m])), shape[m]), median(%x, axis=0)[1]
    }"""


def survives(load, saved):
    try:
        ir.normalize(load(saved))
    except ferrule.InternalError:
        raise
    except ferrule.Error:
        return False
    return True


def test_damaged_text_gets_an_error(rng):
    words = ("ferrule 1" + DAMAGED).replace("(", " ( ").replace(")", " ) ").replace(",", " , ").split(" ")
    assert survives(ir.parse, " ".join(words))
    filled = [i for i, word in enumerate(words) if word]
    outcomes = set()
    for _ in range(3000):
        changed = list(words)
        for at in rng.choice(filled, rng.integers(1, 3)):
            changed[at] = words[rng.integers(len(words))]
        outcomes.add(survives(ir.parse, " ".join(changed)))
    assert outcomes == {True, False}


def test_damaged_json_gets_an_error(rng):
    saved = ir.to_json(ir.parse("ferrule 1" + DAMAGED))
    assert not any(
        survives(ir.from_json, text) for text in ("", "[]", saved[:-9], "[" * 100_000, '{"ferrule": 1}')
    )
    outcomes = set()
    for _ in range(3000):
        whole = holder = json.loads(saved)
        key = ["nodes", "nodes", "nodes", "scalars"][rng.integers(4)]
        while isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.95:
            holder = holder[key]
            keys = list(holder) if isinstance(holder, dict) else range(len(holder))
            key = keys[rng.integers(len(keys))]
        holder[key] = [None, [], "x", -1, 2**62, *map(int, rng.integers(0, 60, 8))][rng.integers(13)]
        outcomes.add(survives(ir.from_json, json.dumps(whole)))
    assert outcomes == {True, False}
