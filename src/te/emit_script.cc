#include "te/emit.h"
#include "te/ranges.h"

namespace ferrule::te {
namespace {

using arith::Op;

/// The variable, or the buffer of the element, that a step declares or sets.
Expr place_of(const Expr& target) {
  return target->op == Op::Read ? Tensor::read_by(target).definition().buffer : target;
}

/// The elements of `array` that a step reads or writes.
Exprs accesses_of(const Tensor& array, const Step& step) {
  return step.kind == Step::Declare ? Exprs() : reads_of(array, Script{{step}}.expressions());
}

/// Whether the iterations of a loop share nothing that they write: only its own variables and arrays, and
/// elements of the results that lie apart along some axis.
bool is_independent(const Step& loop, const Tensors& results) {
  Exprs own = map(results, [](const Tensor& result) { return result.definition().buffer; }), inner_loops;
  bool keeps_to_own = true;
  Script::visit(loop.body, [&](const Step& step) {
    if (step.kind == Step::Loop) inner_loops.push_back(step.target);
    if (step.kind == Step::Declare) own.push_back(place_of(step.target));
    if (step.kind == Step::Assign) keeps_to_own = keeps_to_own && contains(own, place_of(step.target));
  });
  return keeps_to_own && is_invariant(loop.target->extent) &&
         std::ranges::all_of(results, [&](const Tensor& result) {
           return lie_apart(accesses_of(result, loop), loop.target, inner_loops);
         });
}

class ScriptWriter {
 public:
  ScriptWriter(loop::Builder& b, const Operation& op, Bindings bindings)
      : b_(b), bindings_(std::move(bindings)), values_(bindings_.sizes) {
    const auto& script = std::get<Script>(op.work);
    for (const Tensor& output : op.outputs())
      bindings_[script.results[position_of(output)]] = Storage(bindings_[output]);
    for (const Tensor& array : script.arrays()) {
      if (contains(script.results, array)) continue;
      Exprs shape =
          map(array.shape(), [this](const Expr& size) { return max(substitute(size, values_), 0); });
      bindings_[array] = {array.dtype(),
                          b.scratch(name_of(array).c_str(), array.dtype(), scratch_count(shape)),
                          Exprs(shape.size(), 0), shape};
    }
    // Every thread runs what is outside the parallel loop, so that must leave the results alone.
    auto touches_results = [&](const Step& step) {
      return std::ranges::any_of(script.results,
                                 [&](const Tensor& result) { return !accesses_of(result, step).empty(); });
    };
    if (std::ranges::count_if(script.steps, touches_results) == 1) {
      const Step& only = *std::ranges::find_if(script.steps, touches_results);
      if (only.mark >= Mark::Parallel && is_independent(only, script.results)) parallel_ = &only;
    }
  }

  void write(const Steps& steps) {
    for (const Step& step : steps) {
      write(step);
      if (&step == parallel_) return;  // What follows cannot reach the results.
    }
  }

 private:
  Expr value(const Expr& e) { return bindings_.loaded(substitute(e, values_)); }

  void write(const Step& step) {
    const Expr& target = step.target;
    auto iterate = [&](const Expr& position) {
      values_[target] = position;
      write(step.body);
    };
    switch (step.kind) {
      case Step::Loop: {
        Expr extent = value(target->extent);
        if (&step == parallel_) return b_.parallel(max(extent, 0), extent * (1 << 13), iterate);
        return b_.loop(target->name.c_str(), is_index(extent) ? extent : b_.let("end", extent), iterate);
      }
      case Step::While: return b_.repeat_while(value(target), [&] { write(step.body); });
      case Step::Branch:
        return b_.when(value(target), [&] { write(step.body); }, [&] { write(step.otherwise); });
      case Step::Declare:
        if (target->op == Op::Var) b_.assign(target, like(target, 0));
        return;
      case Step::Assign:
        if (target->op == Op::Var) return b_.assign(target, value(step.value));
        const Storage& array = bindings_[Tensor::read_by(target)];
        array.store(b_, array.offset(map(target->args, [this](const Expr& i) { return value(i); })),
                    value(step.value), arith::boolean(true));
    }
  }

  loop::Builder& b_;
  Bindings bindings_;
  arith::Substitution values_;  ///< Of the sizes and the loops.
  const Step* parallel_ = nullptr;
};

}  // namespace

void emit_script(loop::Builder& b, const Operation& op, Bindings bindings) {
  ScriptWriter(b, op, std::move(bindings)).write(std::get<Script>(op.work).steps);
}

}  // namespace ferrule::te
