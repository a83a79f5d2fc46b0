"""Inference, its errors, relations, kinds and the block builder."""

import itertools

import numpy as np
import pytest

import ferrule
from ferrule import ir, ops
from ferrule.ir import Kind
from programs import parse, parse_type, plain

MATRIX = ir.TensorType((4, 7), "float32")


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("(%x) { return %x }", "fn<'a>('a) -> 'a"),
        ("(%f, %x) { return %f(%f(%x)) }", "fn<'a>(fn('a) -> 'a, 'a) -> 'a"),
        ("(%r, %x) { write(%r, Some(%x))  return read(%r) }", "fn<'a>(ref[Option['a]], 'a) -> Option['a]"),
        (
            "(%xs) { return match %xs { Nil => 0, Cons(_, %t) => add(@f(%t), 1) } }",
            "fn<'a>(List['a]) -> i64[]",
        ),
        ("(%x, %y) { return mul(%x, %y) }", "fn<'a, 'b, 'c>('a, 'b) -> 'c where (mul('a, 'b -> 'c))"),
        ("(%t) { return %t[2] }", "fn<'a, 'b>('a) -> 'b where (Item('a -> 'b; index=2))"),
        ("() { %id = fn(%x) { return %x }  return %id(1), %id(true) }", "fn() -> (i64[], bool[])"),
        ("(%x: f32[n, 3]) { return concat(%x, %x) }", "fn<n>(f32[n, 3]) -> f32[2 * n, 3]"),
        (
            "(%c, %x: f32[n, 3]) { return if %c { %x } else { f32[1, 3]{1, 2, 3} } }",
            "fn<n>(bool[], f32[n, 3]) -> f32[?, 3]",
        ),
        ("() { return [Some(u8[1]{1}), None, Some(u8[2]{1, 2})] }", "fn() -> array[Option[u8[?]]]"),
        ("() { return Cons(u8[1]{1}, Cons(u8[2]{1, 2}, Nil)) }", "fn() -> List[u8[?]]"),
        ("(%x: f32[?]) { return narrow(%x, f32[k]) }", "fn(f32[?]) -> f32[?]"),
        (
            "(%x: i8[m]) { return @map(fn(%v: i8[k]) { return concat(%v, %x) }, Cons(%x, Nil)) }",
            "fn<m>(i8[m]) -> List[i8[2 * m]]",
        ),
        ("(%x: f32[2, 5]) { return @array_stack(@array_unstack(%x)) }", "fn(f32[2, 5]) -> f32[?, 5]"),
        (
            "(%l: List[f32[2]]) { return match %l { Nil => f32[0]{}, Cons(%x, %t) => concat(%x, @f(%t)) } }",
            "fn(List[f32[2]]) -> f32[?]",
        ),
        (
            "() { %r = (ref(u8[0]{}), 1)  %old = read(%r[0])  write(%r[0], u8[1]{1})  return %old }",
            "fn() -> u8[?]",
        ),
        (
            "() { return @iterate(fn(%s) { return concat(%s[0], %s[0]), %s[1] }, 3, (u8[1]{1}, u8[1]{1})) }",
            "fn() -> (u8[?], u8[1])",
        ),
        ("(%f: fn<'a>('a) -> 'a) { return %f(1), %f(()) }", "fn(fn<'a>('a) -> 'a) -> (i64[], ())"),
        ("(%x: f16[2]) { return where(lt(%x, 0), 1, mul(%x, 0.5)) }", "fn(f16[2]) -> f16[2]"),
    ],
)
def test_inferred_types(definition, expected):
    assert parse("fn @f" + definition).check()["f"] == parse_type(expected)


def test_functions_that_call_one_another_are_generalised_together():
    types = parse("""
        fn @evens(%xs) { return match %xs { Nil => Nil, Cons(%x, %t) => Cons(%x, @odds(%t)) } }
        fn @odds<'b>(%xs: List['b]) { return match %xs { Nil => Nil, Cons(_, %t) => @evens(%t) } }""").check()
    assert types["evens"] == types["odds"] == parse_type("fn<'a>(List['a]) -> List['a]")


@pytest.mark.parametrize(
    ("body", "error", "parts"),
    [
        ("if %x { 1 } else { 2 }", TypeError, ["the condition", "expected bool[], but got f32[2]"]),
        (
            "if true { %x } else { (%x,) }",
            TypeError,
            ["the branches differ", "expected f32[2], but got (f32[2],)"],
        ),
        ("if true { %x } else { 1.0 }", TypeError, ["expected f32[2], but got f32[]"]),
        ("[%x, i64[2]{1, 2}]", TypeError, ["expected f32[2], but got i64[2]"]),
        ("@length(%x)", TypeError, ["argument 0 of @length", "expected List['a], but got f32[2]"]),
        ("Cons(1, Cons(%x, Nil))", TypeError, ["argument 1 of Cons", "List[i64[]], but got List[f32[2]]"]),
        ("fn(%a: f32[k], %b: f32[k]) { return %a }(%x, f32[1]{0})", TypeError, ["f32[2], but got f32[1]"]),
        ("@id(1, 2)", TypeError, ["@id takes 1 arguments, but was given 2"]),
        ("%x(1)", TypeError, ["expected fn(", "but got f32[2]"]),
        ("read(%x)", TypeError, ["expected ref[", "but got f32[2]"]),
        (
            "write(narrow(ref(%x), ref[f32[2]]), f32[1]{0})",
            TypeError,
            ["expected f32[2], but got f32[1]", "annotate it as ?"],
        ),
        ("(%x, %x)[2]", TypeError, ["a tuple with an item 2, but got (f32[2], f32[2])"]),
        ("narrow(%x, f32[3])", TypeError, ["expected f32[3], but got f32[2]"]),
        ("narrow(%x, shape[a, b])", TypeError, ["the sizes for shape[a, b], but got f32[2]"]),
        ("match %x { Nil => 1, _ => 2 }", TypeError, ["expected List['a], but got f32[2]"]),
        ("fn(%f) { return %f(%f) }", TypeError, ["contain itself"]),
        ("fn<'a>(%y: 'a) -> f32[] { return %y }", TypeError, ["'a is a parameter"]),
        ("fn<'a, 'b>(%y: 'a) -> 'b { return %y }", TypeError, ["expected 'b, but got 'a"]),
        ("fn() -> i64[] { return %x }", TypeError, ["the result", "expected i64[], but got f32[2]"]),
        (
            "add(%x, f32[3]{1, 2, 3})",
            ValueError,
            ["do not broadcast", "operand 0: f32[2]", "operand 1: f32[3]"],
        ),
        ("add(i8[]{1}, 0.5)", TypeError, ["expected a value of int8, but got the float 0.5"]),
        ("add(i8[]{1}, 300)", ValueError, ["300 is out of range for int8"]),
        ("exp(Nil)", TypeError, ["operand 0 must be a tensor, not List['a]"]),
        ("exp(%x, %x)", TypeError, ["exp takes 1 operand, but was given 2"]),
        ("Cons(1)", TypeError, ["Cons has 2 fields, but was given 1"]),
        ("Snoc", ValueError, ['no constructor "Snoc"']),
        ("@missing", ValueError, ["no function @missing"]),
        ("narrow(%x, Lost)", ValueError, ['no type "Lost"']),
        ("narrow(%x, List)", TypeError, ["List takes 1 type arguments"]),
        ("fn(%y: 'a) where (Near('a -> 'a)) { return %y }", ValueError, ['no relation "Near"']),
    ],
)
def test_an_ill_typed_program_gets_both_types_and_the_place(body, error, parts):
    with pytest.raises(error) as caught:
        parse(f"fn @f(%x: f32[2]) {{\n  return {body}\n}}").check()
    assert [part for part in [*parts, "at line 2, column"] if part not in str(caught.value)] == [], (
        caught.value
    )
    assert isinstance(caught.value, ferrule.Error)


def test_an_error_in_a_generic_function_says_where_it_was_used():
    with pytest.raises(TypeError, match=r"exp: .*must be a float, not i64\n  at line 1(.|\n)*used at line 2"):
        parse("fn @f(%x) { return exp(%x) }\nfn @g() { return @f(1) }").check()


def test_an_error_in_a_program_built_in_python_points_at_its_line():
    x = ir.Var("x", MATRIX)
    product = x @ x
    with pytest.raises(ValueError, match="inner dimensions differ") as caught:
        ferrule.compile(ir.Function([x], -product))
    assert f"at {product.origin}\n" in str(caught.value)
    assert product.origin.startswith(f"{__file__}, line ")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: ir.Function([x], ir.Var("stray")), 'variable "stray" is not in scope'),
        (lambda x: ir.Function([x, x], x), "bound twice"),
        (lambda x: ir.Function([-x], x), "a parameter must be of kind Var, not OpCall"),
        (lambda x: ir.Function([x], ir.Call(MATRIX, [])), "must be of kind expression, not TensorType"),
        (lambda x: ir.Function([x], ir.RefRead(None)), "an operand is missing"),
        (lambda x: ir.Function([x], ir.Match(x, [(-x, x)])), "must be of kind pattern"),
        (lambda x: ir.Function([x], x, x), "must be of kind type, not Var"),
        (lambda x: ir.Function([x], ir.Narrow(x, ir.TensorType((-1, 7), "f32"))), "-1 cannot be a dimension"),
        (lambda x: ir.Function([x], ops.reshape(x, ["lost"])), 'size "lost" is not bound'),
        (lambda x: ir.Function([x], ir.Narrow(x, ir.TensorType(device="cuda"))), "the target is a CPU"),
    ],
)
def test_an_ill_formed_program_is_refused_when_it_is_compiled(make, message):
    function = make(ir.Var("x", MATRIX))
    with pytest.raises(ferrule.Error, match=message) as caught:
        ferrule.compile(function)
    assert not isinstance(caught.value, ferrule.InternalError)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("type T { A(f32[n]) }", "mentions n, which is not one of its parameters"),
        ("type T { A('a) }", "mentions 'a"),
        ("type T { A, A }", 'constructor "A" is defined twice'),
        ("type T { Nil }", 'constructor "Nil" is defined twice'),
        ("type T { A(U) }", 'no type "U"'),
    ],
)
def test_a_bad_data_type(text, message):
    with pytest.raises(ferrule.Error, match=message):
        parse(text).check()


def test_a_type_that_doubles_with_each_line_is_refused():
    lines = "".join(f"%t{i + 1} = (%t{i}, %t{i})\n" for i in range(60))
    with pytest.raises(ferrule.UnsupportedError, match="million parts"):
        parse(f"fn @f(%t0: f32[]) {{ {lines} return %t60 }}").check()


def test_exhaustiveness_agrees_with_trying_every_value(rng):
    options = ["None", "Some(On)", "Some(Off)"]
    covers = {"_": options, "None": options[:1], "Some(_)": options[1:], **{o: [o] for o in options[1:]}}
    verdicts = set()
    for _ in range(200):
        clauses = rng.choice(list(covers), (rng.integers(1, 7), 2))
        missing = set(itertools.product(options, options))
        for left, right in clauses:
            missing -= set(itertools.product(covers[left], covers[right]))
        module = parse(f"""type Switch {{ On, Off }}  fn @f(%v: (Option[Switch], Option[Switch])) {{
            return match %v {{ {", ".join(f"({left}, {right}) => 0" for left, right in clauses)} }} }}""")
        verdicts.add(not missing)
        if not missing:
            assert "f" in module.check()
            continue
        with pytest.raises(TypeError, match="not exhaustive") as caught:
            module.check()
        left, right = str(caught.value).splitlines()[0].partition("covers (")[2][:-1].split(", ")
        assert set(itertools.product(covers[left], covers[right])) <= missing
    assert verdicts == {True, False}


def test_a_binding_must_not_be_able_to_fail():
    with pytest.raises(TypeError, match="no pattern covers None"):
        parse("fn @f(%o) { Some(%x) = %o  return %x }").check()


def test_named_relations_are_solved_at_each_call():
    a, b, c = (ir.TypeVar(name) for name in "abc")

    def result(name, attrs, *operands):
        relation = ir.TypeRelation(name, [a, b, c], 2, attrs)
        callee = ir.Extern("f", ir.FuncType([a, b], c, [a, b, c], [relation]))
        return ir.infer_type(callee(*(ir.Var("", parse_type(text)) for text in operands)))

    assert result("Broadcast", None, "bool[5, 1]", "bool[3]") == parse_type("bool[5, 3]")
    assert result("Identity", None, "(i8[2],)", "(i8[2],)") == parse_type("(i8[2],)")
    assert result("concat", {"axis": 1}, "f32[2, 3]", "f32[2, 4]") == parse_type("f32[2, 7]")
    with pytest.raises(ValueError, match=r"Broadcast: shapes .* do not broadcast"):
        result("Broadcast", None, "f32[2]", "f32[3]")
    with pytest.raises(TypeError, match=r"Identity: expected f32\[3\], but got f32\[2\]"):
        result("Identity", None, "f32[2]", "f32[3]")


HOLDERS = {
    "a tuple's item": lambda t: ir.TupleType([MATRIX, t, t]),
    "an array's element": ir.ArrayType,
    "a reference's content": ir.RefType,
    "a function's parameter": lambda t: ir.FuncType([MATRIX, t], MATRIX),
    "a function's result": lambda t: ir.FuncType([], t),
    "a relation's argument": lambda t: ir.FuncType([], None, (), [ir.TypeRelation("Identity", [t, t], 1)]),
}


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(HOLDERS, HOLDERS)))
def test_parts_must_be_of_kind_type_at_any_depth(outer, inner):
    for kind in Kind:
        var = ir.TypeVar("v", kind)
        whole = HOLDERS[outer](HOLDERS[inner](var))  # Building it is no error.
        assert ir.check_kind(var) == kind
        if kind == Kind.Type:
            assert ir.check_kind(whole) == Kind.Type
        else:
            with pytest.raises(
                ferrule.Error, match=f"{inner} must be of kind Type, but 'v.* is of kind {kind}"
            ):
                ir.check_kind(whole)


def test_the_other_kinds():
    relation = ir.TypeRelation(None, [ir.FuncType([], MATRIX), MATRIX, ir.TypeVar()], 2, None)
    assert ir.check_kind(relation) == Kind.Constraint
    assert ir.check_kind(ir.size("n")) == Kind.ShapeVar
    assert (
        ir.check_kind(ir.TensorType(ir.TypeVar("s", Kind.Shape), ir.TypeVar("t", Kind.BaseType))) == Kind.Type
    )
    for bad in (
        ir.TupleType([relation]),
        ir.FuncType([], MATRIX, (), [MATRIX]),
        ir.TensorType(ir.TypeVar("s"), "f32"),
        ir.TensorType((), ir.TypeVar("t", Kind.Shape)),
        ir.DataType("List", [ir.TypeVar("s", Kind.Shape)]),
    ):
        with pytest.raises(TypeError, match="must be of kind"):
            ir.check_kind(bad, ir.prelude())


def test_the_block_builder_infers_each_call_as_it_is_added():
    b, x = ir.BlockBuilder(ir.prelude()), ir.Var("x", ir.TensorType(("n", 4), "float32"))
    y = b.emit(x @ np.ones((4, 2), np.float32), "y")
    assert (y.name, y.type.shape) == ("y", (ir.size("n"), 2))
    with pytest.raises(ValueError, match="do not broadcast"):
        b.emit(x + y)
    empty = b.emit(ir.Construct("Nil"))
    items = b.emit(ir.Global("reverse")(ir.Construct("Cons", [y, empty])))
    assert items.type == ir.DataType("List", [y.type])
    assert b.emit(ops.nonzero(y)).type == ir.TensorType((None, 2), "int64")
    model = ferrule.compile(ir.prelude() | ir.Module({"main": b.function([x], items)}))
    assert plain(model([[1, 2, 3, 4]])) == [[[10, 10]]]


def test_the_block_builder_writes_recursive_functions():
    number = ir.TensorType((), "int64")
    b, n = ir.BlockBuilder(), ir.Var("n", number)
    b.declare("main", ir.FuncType([number], number))
    result = b.emit(ir.If(n < 2, 1, n * ir.Global("main")(n - 1)))
    assert result.type == number
    assert ferrule.compile(b.function([n], result))(10) == 3628800
