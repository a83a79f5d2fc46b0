"""Passes that users write for Relax, and the instruments that watch passes."""

import numpy as np
import pytest

import ferrule
from ferrule import tvm
from ferrule.tvm import relax, relay
from ferrule.tvm.script import relax as R  # noqa: N812 - TVM's custom.


@R.function
def branching(x: R.Tensor((3,), "float32"), flag: R.Tensor((), "bool")):
    with R.dataflow():
        y = R.exp(x)
        z = R.concat([y, x])
        R.output(z)
    if flag:  # noqa: SIM108 - The script has no conditional expressions.
        w = R.exp(z)
    else:
        w = z
    return w


def test_a_visitor_and_a_mutator_reach_every_call():
    names = []

    @relax.expr_functor.visitor
    class Names(relax.PyExprVisitor):
        def visit_call_(self, call):
            names.append(call.op.name)

    @relax.expr_functor.mutator
    class Negate(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return relax.op.negative(call.args[0]) if call.op.name == "relax.exp" else call

    Names().visit_expr(branching)
    assert names == ["relax.exp", "relax.concat", "relax.exp"]
    changed = tvm.IRModule({"main": Negate().visit_expr(branching)})
    main, x = relax.VirtualMachine(relax.build(changed, "llvm"))["main"], np.float32([1, 2, 3])
    assert main(x, np.bool(False)).numpy().tolist() == [-1, -2, -3, 1, 2, 3]
    assert main(x, np.bool(True)).numpy().tolist() == [1, 2, 3, -1, -2, -3]
    with pytest.raises(ferrule.UnsupportedError, match="visit_var_def_"):
        relax.expr_functor.mutator(type("Other", (relax.PyExprMutator,), {"visit_var_def_": print}))


@tvm.instrument.pass_instrument
class Diary:
    def __init__(self, events, fails=False):
        self.events, self.fails = events, fails

    def enter_pass_ctx(self):
        if self.fails:
            raise KeyError
        self.events.append("enter")

    def exit_pass_ctx(self):
        self.events.append("exit")

    def should_run(self, mod, info):
        return info.name != "FoldConstant"

    def run_after_pass(self, mod, info):
        self.events.append(info.name)


@pytest.mark.parametrize("required", [[], ["FoldConstant"]])
def test_an_instrument_sees_passes_and_may_skip_those_not_required(required):
    events, timer = [], tvm.instrument.PassTimingInstrument()
    steps = tvm.transform.Sequential([relay.transform.InferType(), relay.transform.FoldConstant()])
    with tvm.transform.PassContext(required_pass=required, instruments=[Diary(events), timer]):
        mod = steps(tvm.IRModule.from_expr(relay.const(1) + relay.const(2)))
        timed = [line.partition(":")[0] for line in timer.render().splitlines()]
    assert events == ["enter", "InferType", *required, "sequential", "exit"]
    assert timed == ["sequential", "  InferType", *(f"  {name}" for name in required)]
    assert isinstance(mod["main"].body, relay.Constant) == bool(required)


def test_an_instrument_that_cannot_start_stops_those_before_it():
    events = []
    context = tvm.transform.PassContext(instruments=[Diary(events), Diary(events, True), Diary(events)])
    with pytest.raises(KeyError), context:
        pass
    assert (events, context.instruments) == (["enter", "exit"], [])
    assert tvm.transform.PassContext.current() is not context
