"""Values cross between Python and programs."""

import gc
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

import ferrule
from ferrule import Data, Ref, ir
from graphs import assert_close, normal
from programs import parse, plain, to_list


@pytest.mark.parametrize("executor", ["graph", "vm", "debug"])
def test_tuples_go_in_and_out(executor, rng):
    pair = ir.Var(
        "pair", ir.TupleType([ir.TensorType((), "int16"), ir.TupleType([ir.TensorType(["n"], "f32")])])
    )
    module = ir.Module({"swap": ir.Function([pair], ((-pair[1][0],), pair[0]))})
    swap, x = ferrule.compile(module, executor=executor, entry="swap"), normal(rng, 5)
    for number in (-7, np.int16(-7), np.array(-7, np.int16), torch.tensor(-7, dtype=torch.int16)):
        (negated,), first = swap((number, (x,)))
        assert_close([negated, first], [-x, np.int16(-7)])


@pytest.mark.parametrize("executor", ["graph", "vm", "debug"])
def test_a_result_never_shares_memory_with_an_argument_or_a_constant(executor, rng):
    x, array = ir.Var("x", ir.TensorType((1, 300), "float32")), normal(rng, 1, 300)
    model = ferrule.compile(ir.Function([x], (x, x, array)), executor=executor)
    given = torch.from_numpy(array.copy()).requires_grad_()
    for _ in range(2):
        results = model(given)
        assert_close(results, [array] * 3)
        for i, result in enumerate(results):
            assert_close([result], [array])
            result[:] = i
    assert_close([given.detach().numpy()], [array])


def test_one_polymorphic_function_takes_every_kind_of_value(build, rng):
    identity, x = build(ir.prelude(), entry="id"), normal(rng, 1, 10)
    empty = identity(Data("Nil"))
    assert (empty.constructor, empty.fields) == ("Nil", ())
    match identity(Data("Cons", x, empty)):
        case Data("Cons", (head, Data("Nil", ()))):
            assert_close([head], [x])
        case other:
            pytest.fail(repr(other))
    cell = Ref(x)
    assert identity(cell) == cell != Ref(x)
    assert_close([identity(cell).value], [x])
    many = tuple(normal(rng, 1, i) for i in range(10))
    assert_close(identity(many), many)
    assert plain(identity([x, [x]])) == [x.tolist(), [x.tolist()]]
    assert identity(lambda a: a + 1)(2) == 3
    anything = object()
    assert [identity(v) for v in (None, "text", 2, 2.5, True, anything)] == [
        None,
        "text",
        2,
        2.5,
        True,
        anything,
    ]


def test_numbers_in_an_array_take_its_dtype(build):
    model = build("fn @main(%xs: array[f16[]]) { return @array_stack(%xs) }")
    assert_close([model([1, 2.5])], [np.float16([1, 2.5])])


def test_arrays_in_a_list_do_not_wrap_around():
    model = ferrule.compile(b"ferrule 1 fn @main(%x: u8[n, 2]) { return %x }")
    assert model([np.array([0, 255])]).tolist() == [[0, 255]]
    for number in (256, -1):
        with pytest.raises(ferrule.InvalidValueError, match=f"does not convert to uint8.*{number}"):
            model([np.array([0, number])])


def test_an_output_may_not_overlap_a_tensor_inside_an_input(build):
    model = build("fn @main(%pair: (f32[2], f32[2])) { (%a, %b) = %pair return neg(%b) }")
    x = np.float32([1, 2])
    with pytest.raises(ferrule.InvalidValueError, match='shares memory with input "pair"'):
        model.run({"pair": (x + 1, x)}, out=[x])


def test_data_values_pickle():
    assert plain(pickle.loads(pickle.dumps(to_list([np.int8([1]), (2, Data("None"))])))) == [
        [1],
        (2, ("None",)),
    ]


def test_references_are_shared_with_python(build):
    bump = build("fn @main(%cell: ref[f32[2]]) { write(%cell, add(read(%cell), 1))  return ref(%cell) }")
    cell = Ref(np.float32([1, 2]))
    outer = bump(cell)
    cell.value = cell.value * 10
    bump(outer.value)
    assert plain(cell.value) == [21, 31]


def test_a_closure_keeps_its_state_and_its_program(build):
    model = build("""fn @main(%start: i64[]) {
        %count = ref(%start)
        return fn(%by: i64[]) { write(%count, add(read(%count), %by))  return read(%count) } }""")
    first, second = model(10), model(0)
    del model
    gc.collect()
    assert [first(1), second(5), first(2)] == [11, 5, 13]
    with pytest.raises(TypeError, match="takes 1 arguments, but was given 2"):
        first(1, 2)


def test_functions_go_in_from_python_and_from_other_programs(build):
    apply = build(
        """fn @main(%f: fn(f32[]) -> f32[], %xs: List[f32[]]) {
        return @map(fn(%x) { return neg(%f(%x)) }, %xs) }"""
    )
    for executor in ("vm", "debug"):
        square = ferrule.compile(
            parse("fn @main() { return fn(%x: f32[]) { return mul(%x, %x) } }"), executor=executor
        )
        assert plain(apply(square(), to_list([2, 3]))) == [-4, -9]
    assert plain(apply(lambda x: int(x) + 1, to_list([2, 3]))) == [-3, -4]


def test_what_a_program_keeps_does_not_change_with_the_callers_array(build):
    keep = build(
        "fn @main(%x: f32[2], %cell: ref[f32[2]]) { write(%cell, %x)  return Some(%x), fn() { return %x } }"
    )
    x, cell = np.float32([1, 2]), Ref(0)
    made = Data("Some", x)
    option, closure = keep(x, cell)
    x[:] = 0
    option.fields[0][:] = 0
    assert plain((cell.value, option.fields[0], made.fields[0], closure())) == ([1, 2],) * 4


@pytest.mark.parametrize(
    "dtype", [bool, np.int8, np.int64, np.uint64, np.float16, ml_dtypes.bfloat16, np.float64]
)
def test_every_dtype_crosses_inside_a_data_value(dtype):
    for array in (np.ones((), dtype), np.ones((2, 3), dtype).T, np.ones((0, 2), dtype)):
        (back,) = Data("Some", array).fields
        assert back.dtype.type is array.dtype.type
        np.testing.assert_array_equal(back, array, strict=True)


@pytest.mark.parametrize("source", ["ir.Constant(1.5, 'bfloat16')", "ops.cast(ir.Constant(1.5), 'bfloat16')"])
def test_ml_dtypes_is_imported_only_for_its_types(source):
    script = f"""import sys, ferrule._command
from ferrule import compile, ir, ops
assert compile(ir.Function([], ir.Constant(1.5)))() == 1.5 and "ml_dtypes" not in sys.modules
result = compile(ir.Function([], {source}))()
assert result.dtype.name == "bfloat16" and result == 1.5"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("argument", "error", "message"),
    [
        ((1.5, Data("Nil")), TypeError, "expected a value of uint8, but got the float 1.5"),
        ((256, Data("Nil")), ValueError, "256 is out of range for uint8"),
        ((-1, Data("Nil")), ValueError, "-1 is out of range for uint8"),
        ((2**70, Data("Nil")), ValueError, 'input "pair": an integer is out of range'),
        ((1,), TypeError, "expected a tuple of 2 items, but got a tuple of 1 items"),
        ([1, Data("Nil")], TypeError, "but got an array of 2 items"),
        (("one", Data("Nil")), TypeError, r"expected u8\[\], but got a string"),
        ((1, Data("None")), TypeError, "expected a value of type List, but got None with 0 fields"),
        ((1, Data("Cons", 1)), TypeError, "expected a value of type List, but got Cons with 1 fields"),
        ((1, {}), TypeError, 'but got an object of type "python.object"'),
        ((1, to_list([np.zeros(2, np.uint8)])), ValueError, r"expected u8\[\], but got u8\[2\]"),
        ((1, to_list([np.int8(1)])), TypeError, r"expected u8\[\], but got i8\[\]"),
    ],
)
def test_a_wrong_value_is_refused_with_its_place(build, argument, error, message):
    model = build("""fn @main(%pair: (u8[], List[u8[]])) {
        return match %pair[1] { Cons(%x, _) => add(%x, %pair[0]), _ => %pair[0] } }""")
    with pytest.raises(error, match=message) as caught:
        model(argument)
    assert isinstance(caught.value, ferrule.Error)
    assert "at line" in str(caught.value) or "input" in str(caught.value)
    assert model((200, to_list([55]))) == 255


def test_a_value_nested_too_deep_for_python_is_an_error():
    endless = []
    endless.append(endless)
    with pytest.raises(ferrule.UnsupportedError, match="nested too deep"):
        Ref(endless)
    assert repr(to_list(list(range(100_000)))).startswith("Data('Cons', 0, Data('Cons', 1,")
