"""Walking and rewriting expressions, the passes that users can call, and operators as stages of kernels."""

import numpy as np
import pytest

import ferrule
from devices import runnable
from ferrule import ir, ops, te
from programs import parse


def main(body):
    return parse(f"fn @main(%x: f32[2], %cell: ref[f32[2]]) {{ {body} }}")["main"]


@pytest.mark.parametrize(
    ("change", "before", "after"),
    [
        (ir.remove_dead_code, "%a = exp(%x)  %b = neg(%a)  return %x", "return %x"),
        (ir.remove_dead_code, "%f = fn(%n) { return %f(%n) }  return %x", "return %x"),
        (ir.remove_dead_code, "%a = exp(%x)  %b = (write(%cell, %a),)  return %x", None),
        (ir.inline_bindings, "%a = exp(%x)  %b = neg(%a)  return %b", "return neg(exp(%x))"),
        (ir.inline_bindings, "%a = neg(read(%cell))  write(%cell, %x)  return %a", None),
        (ir.inline_bindings, "%f = fn(%n) { return %f(%n) }  return %f", None),
        (ir.inline_bindings, "%a: f32[n] = %x  return broadcast(%a, shape=[n, n])", None),
        (ir.merge_duplicates, "return add(mul(%x, 2), mul(%x, 2))", "&0 = mul(%x, 2)  return add(&0, &0)"),
        (ir.merge_duplicates, "return sum(%x), sum(%x, keepdims=true), read(%cell), read(%cell)", None),
        (ir.fold_constants, "%c = add(f32[2]{1, 2}, 1)  return mul(%x, sum(%c))", "return mul(%x, f32[]{5})"),
        (ir.fold_constants, "return if lt(1, 2) { %x } else { neg(%x) }", "return %x"),
        (ir.fold_constants, "return add(%x, sum(iota(shape=[100])))", "return add(%x, i64[]{4950})"),
        (ir.name_steps, "return neg(exp(%x))", "%a = exp(%x)  %b = neg(%a)  return %b"),
    ],
)
def test_a_pass_changes_only_what_it_may(change, before, after):
    changed = change(main(before))
    assert ir.structural_equal(changed, main(after or before)), changed


def test_a_long_chain_costs_no_stack():
    x = y = ir.Var("x", ir.TensorType((), "int64"))
    for _ in range(20_000):
        y = ops.neg(y)
    assert ir.walk(y, ir.OpCall)[-1] == y
    counting = ir.rewrite(y, lambda call: call.args[0] + 1, ir.OpCall)
    assert ir.fold_constants(ir.substitute(counting, {x: np.int64(5)})).value == 20_005
    assert ir.rewrite(y, lambda node: node) == y


def test_each_part_has_a_type():
    x, f = ir.Var("x", ir.TensorType(("n", 3), "f32")), ir.Var("f")
    total = ops.sum(x, 1)
    types = ir.infer_types(ir.Let([(f, ir.Function([y := ir.Var("y")], (y, y)))], f(total)))
    assert types[total] == ir.TensorType(("n",), "f32")
    assert types[f].type_params == (types[y],)


def test_operators_as_stages(backend, rng):
    n, m = te.var("n"), te.var("m")
    x, w = te.placeholder((n, 6)), te.placeholder((m, 4))
    scores, order = te.call(lambda a, b: (ops.softmax(a @ b, 1), ops.argsort(a, 1)), x, w)
    picked = te.compute(n, lambda i: scores[i, order[i, 0] % 4])
    a, b = rng.standard_normal((5, 6), np.float32), rng.standard_normal((6, 4), np.float32)
    want = (np.exp(a @ b) / np.exp(a @ b).sum(1, keepdims=True))[range(5), a.argmin(1) % 4]
    for inlines in (False, True):
        s = te.create_schedule(picked)
        if inlines:
            s[scores].compute_inline()
        assert "argsort = argsort(placeholder)" in str(te.lower(s, [x, w, picked]))
        kernel = runnable(te.build(s, [x, w, picked], backend))
        np.testing.assert_allclose(kernel(a, b), want, rtol=1e-5)
        with pytest.raises(ValueError, match="6 vs m"):
            kernel(a, b[:5])
    with pytest.raises(ferrule.UnsupportedError, match="cannot depend on data"):
        te.call(ops.nonzero, x)
