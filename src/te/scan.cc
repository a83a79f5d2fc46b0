#include "te/scan.h"

#include "arith/print.h"
#include "te/staging.h"

namespace ferrule::te {
namespace {

using arith::Op;

Exprs after_first(const Exprs& list) { return sublist(list, 1, std::ssize(list)); }

void require_matching(const Tensors& first, const Tensors& next, const Tensors& states) {
  if (states.empty() || first.size() != states.size() || next.size() != states.size())
    throw Error(ErrorKind::Value, "a scan needs as many first values and updates as states");
  for (size_t i = 0; i < states.size(); ++i) {
    const Tensor& state = states[i];
    if (!producer_of(state).is_placeholder() || state.rank() == 0 || first[i].rank() != state.rank() ||
        next[i].shape() != state.shape() || after_first(first[i].shape()) != after_first(state.shape()) ||
        state.dim(0) != states[0].dim(0) || first[i].dim(0) != first[0].dim(0) ||
        first[i].dtype() != state.dtype() || next[i].dtype() != state.dtype())
      throw Error(ErrorKind::Value, "state {} of the scan does not match its first value and its update", i)
          .hint(
              "it is a placeholder with the update's type, and all states have as many rows, and first rows");
  }
}

class ScanWriter {
 public:
  ScanWriter(const Tensors& first, const Tensors& next, const Tensors& states)
      : first_(first), next_(next), states_(states) {
    Tensors varying = states;
    for (Schedule all(next); const Stage& stage : all.stages()) {
      Tensors inputs = stage.inputs(), outputs = stage.op->outputs();
      if (std::ranges::find_first_of(inputs, varying) == inputs.end()) continue;
      if (stage.script() != nullptr || outputs[0].rank() == 0 || outputs[0].dim(0) != states[0].dim(0))
        throw stage.error("it depends on a scan's state, so it must be a formula with a row for each step");
      cell_.push_back(stage);
      varying = concat(varying, outputs);
      rows_ = concat(rows_, outputs);
    }
    for (const Tensor& state : states)
      script_.results.push_back(make_placeholder(name_of(state), state.dtype(), state.shape()));
    for (const Tensor& row : rows_)
      row_arrays_.push_back(make_placeholder(name_of(row), row.dtype(), after_first(row.shape())));
  }

  Script write() {
    for (const Tensor& array : script_.results)
      script_.steps.push_back({Step::Declare, array(Exprs(array.rank(), 0))});
    // Where the columns never mix, each thread takes a strip of them through all the steps.
    if (columns_are_independent()) strip_ = index_var("strip", ceil_div(states_[0].dim(1), strip_width));
    Expr step = index_var("t", max(states_[0].dim(0) - first_[0].dim(0), 0)), time = first_[0].dim(0) + step;
    Steps all, each;
    for (const Tensor& array : row_arrays_) all.push_back({Step::Declare, array(Exprs(array.rank(), 0))});
    for (const Stage& stage : cell_) each.push_back(compute_row(stage, time));
    for (size_t i = 0; i < states_.size(); ++i) {
      Expr row = index_var("t", first_[i].dim(0));
      all.push_back(in_loops({row}, copy_row(first_[i], script_.results[i], row)));
      each.push_back(copy_row(next_[i], script_.results[i], time));
    }
    all.push_back({Step::Loop, step, {}, each});
    script_.steps = concat(script_.steps,
                           strip_.defined() ? Steps{{Step::Loop, strip_, {}, all, {}, Mark::Parallel}} : all);
    return script_;
  }

 private:
  static constexpr int64_t strip_width = 64;

  bool columns_are_independent() const {
    Tensors varying = concat(states_, rows_);
    return std::ranges::all_of(varying, [&](const Tensor& tensor) {
      return tensor.rank() > 1 && tensor.dim(1) == states_[0].dim(1) &&
             std::ranges::all_of(cell_, [&](const Stage& stage) {
               return stage.formula.axes.size() > 1 &&
                      std::ranges::all_of(
                          reads_of(tensor, stage.formula.expressions()),
                          [&](const Expr& read) { return read->args[1] == stage.formula.axes[1]; });
             });
    });
  }

  /// Loops over a row of this shape, or over its part of the strip.
  Step over_row(const Exprs& shape, const std::function<Steps(const Index&)>& body) const {
    Exprs axes = axes_over(after_first(shape)), index = axes;
    Expr is_inside = arith::boolean(true);
    if (strip_.defined()) {
      axes[0] = arith::index_var("column", strip_width);
      index[0] = strip_ * strip_width + axes[0];
      is_inside = index[0] < shape[1];
    }
    return in_loops(axes, {Step::Branch, is_inside, {}, body(index)});
  }

  Step copy_row(const Tensor& from, const Tensor& to, const Expr& time) const {
    return over_row(from.shape(), [&](const Index& i) {
      return Steps{
          {Step::Assign, to(concat({checked(time, to.dim(0))}, i)), stored(from(concat({time}, i)), time)}};
    });
  }

  Step compute_row(const Stage& stage, const Expr& time) const {
    Tensors outputs = stage.op->outputs();
    return over_row(outputs[0].shape(), [&](const Index& i) {
      Index at = concat({time}, i);
      Formula formula = stage.formula.transformed(
          [&](const Expr& e) { return stored(substitute(e, pair_up(stage.formula.axes, at)), time); });
      Exprs elements = map(outputs, [&](const Tensor& output) { return stored(output(at), time); });
      if (!formula.reduction) return assignments(elements, formula.terms);
      const auto& [reducer, axes, condition] = *formula.reduction;
      Steps merge = assignments(elements, reducer(elements, formula.terms));
      return concat(assignments(elements, reducer.identities),
                    {in_loops(axes, {Step::Branch, condition, {}, merge})});
    });
  }

  /// All values are computed before any target changes.
  static Steps assignments(const Exprs& targets, const Exprs& values) {
    Steps computing, storing;
    for (size_t i = 0; i < targets.size(); ++i) {
      Expr value = arith::data_var("value", values[i]->dtype);
      computing = concat(computing, {{Step::Declare, value}, {Step::Assign, value, values[i]}});
      storing.push_back({Step::Assign, targets[i], value});
    }
    return concat(computing, storing);
  }

  /// With the states and the cell's tensors read from where they are kept.
  Expr stored(const Expr& root, const Expr& time) const {
    return rewrite(root, [&](const Expr& e) {
      if (e->op != Op::Read) return e;
      auto state = std::ranges::find(states_, Tensor::read_by(e)),
           row = std::ranges::find(rows_, Tensor::read_by(e));
      if (state == states_.end() && row == rows_.end()) return e;
      Expr when = e->args[0]->op == Op::Checked ? e->args[0]->args[0] : e->args[0];
      if (state != states_.end() && is_true(when < time))
        return script_.results[state - states_.begin()](e->args);
      if (row != rows_.end() && when == time) return row_arrays_[row - rows_.begin()](after_first(e->args));
      throw Error(ErrorKind::Value, "step {} of the scan reads row {} of {}", time, when,
                  quote(name_of(Tensor::read_by(e))))
          .hint("it can read earlier rows of a state, and its own row of what is computed from one");
    });
  }

  Tensors first_, next_, states_;
  std::vector<Stage> cell_;    ///< The stages that depend on a state.
  Tensors rows_, row_arrays_;  ///< Their outputs, and an array for one row of each.
  Script script_;
  Expr strip_;
};

}  // namespace

Tensors make_scan(const std::string& name, const Tensors& first, const Tensors& next, const Tensors& states) {
  require_matching(first, next, states);
  return make_script(name, ScanWriter(first, next, states).write());
}

}  // namespace ferrule::te
