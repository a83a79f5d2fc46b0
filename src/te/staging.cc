#include "te/staging.h"

#include <array>
#include <ranges>

#include "te/statements.h"
#include "te/unwind.h"

namespace ferrule::te {
namespace {

using arith::Op;

/// A statement in terms of its array's axes.
struct Sweep {
  Statement statement;
  Unwound unwound;
  Exprs loops;  ///< Its own copies.
  Expr element, value, initial, condition = arith::boolean(true);
  std::optional<Op> combine;  ///< If it is a reduction, of which `value` is then a term.
};

/// Splits `total + term`, or another of the built-in reductions, into its operator and its term.
std::optional<std::pair<Op, Expr>> as_update(const Expr& value, const Expr& total) {
  Exprs terms = value->args;
  if (value->op == Op::Sub && terms[0] == total) return std::pair(Op::Add, -terms[1]);
  auto own = std::ranges::find(terms, total);
  if (own == terms.end() || !contains(std::array{Op::Add, Op::Mul, Op::Min, Op::Max}, value->op))
    return std::nullopt;
  terms.erase(own);
  return std::pair(value->op, terms.size() == 1 ? terms[0] : apply(value->op, terms));
}

std::optional<Sweep> as_sweep(const Statement& statement) {
  Tensor array = statement.array();
  Exprs loops = copies_of(statement.loops);
  arith::Substitution copied = pair_up(statement.loops, loops);
  std::optional<Unwound> unwound = unwind(loops, substitute(statement.target->args, copied), array.shape(),
                                          substitute(statement.guards, copied));
  if (!unwound) return std::nullopt;
  arith::Substitution zeros;
  for (const Expr& axis : concat(unwound->axes, unwound->others)) {
    if (axis->extent == 1) zeros[axis] = 0;
  }
  auto in_axes = [&](const Expr& e) {
    return substitute(substitute(substitute(e, copied), unwound->values), zeros);
  };
  Sweep sweep{statement, *unwound, loops, array(substitute(unwound->axes, zeros)), in_axes(statement.value)};
  if (statement.initial.defined()) sweep.initial = in_axes(statement.initial);
  for (const Expr& guard : std::views::reverse(statement.guards))
    sweep.condition = if_then_else(in_axes(guard), sweep.condition, arith::boolean(false));
  const Exprs& others = unwound->others;
  auto update = as_update(sweep.value, sweep.element);
  if (others.empty() || (!update && !sweep.initial.defined() &&
                         product(map(others, [](const Expr& k) { return k->extent; })) == 1)) {
    sweep.unwound.is_exact = unwound->is_exact && others.empty();
    Exprs own = reads_of(array, {sweep.value});
    return !sweep.initial.defined() && (own.empty() || own == Exprs{sweep.element}) ? std::optional(sweep)
                                                                                    : std::nullopt;
  }
  bool reduces_whole_loops = std::ranges::all_of(others, [&](const Expr& k) { return contains(loops, k); });
  sweep.unwound.is_exact = unwound->is_exact && reduces_whole_loops;
  // A guard that skips whole elements would keep their first values from them too.
  bool skips_elements = std::ranges::any_of(map(statement.guards, in_axes), [&](const Expr& guard) {
    return !is_true(guard) &&
           std::ranges::none_of(unwound->others, [&](const Expr& k) { return mentions(guard, k); });
  });
  if (!update || !reads_of(array, {update->second}).empty() ||
      (sweep.initial.defined() && (skips_elements || !reduces_whole_loops)))
    return std::nullopt;
  std::tie(sweep.combine, sweep.value) = *update;
  return sweep;
}

/// Gives a stage the loops of the statement that it comes from, if splits and fusions can make them.
void restore_loops(Stage& stage, const Sweep& sweep) {
  const Unwound& unwound = sweep.unwound;
  if (!unwound.is_exact) return;
  stage.relations = unwound.relations;
  stage.leaves = sweep.loops;
  // Unwinding may have needed a loop of one iteration that nobody wrote.
  auto is_made = [&](const Expr& axis) { return !stage.leaves_of(axis).empty(); };
  Exprs ends = unwound.axes;
  for (const Stage::Relation& relation : unwound.relations) ends.push_back(relation.outer);
  std::ranges::remove_copy_if(ends, std::back_inserter(stage.implied), is_made);
  stage.leaves = concat(stage.implied, stage.leaves);
  for (size_t i = 0; i < sweep.loops.size(); ++i)
    if (sweep.loops[i]->extent != 1) stage.mark(sweep.loops[i], sweep.statement.marks[i]);
}

/// The runs of steps that stay together: all the uses of a variable, and neighbours that have no loop.
std::vector<Steps> groups_of(const Steps& steps) {
  std::unordered_map<Expr, size_t> last_use;
  std::vector<bool> has_loop(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    Script alone{{steps[i]}};
    for (const Expr& e : alone.expressions()) {
      for (const Expr& variable : find_all(e, Op::Var)) last_use[variable] = i;
    }
    Script::visit(alone.steps,
                  [&](const Step& step) { has_loop[i] = has_loop[i] || step.kind == Step::Loop; });
  }
  std::vector<Steps> groups;
  for (size_t i = 0, end = 0; i < steps.size(); ++i) {
    if (i == 0 || (i >= end && (has_loop[i] || has_loop[i - 1]))) groups.emplace_back();
    groups.back().push_back(steps[i]);
    if (steps[i].kind == Step::Declare && steps[i].target->op == Op::Var)
      end = std::max(end, last_use.at(steps[i].target) + 1);
  }
  return groups;
}

class Stager {
 public:
  void add(Steps group) {
    std::erase_if(group, [&](const Step& step) {
      bool declares_array = step.kind == Step::Declare && step.target->op == Op::Read;
      if (declares_array) declared_.push_back(Tensor::read_by(step.target));
      return declares_array;
    });
    std::optional<std::vector<Statement>> statements = separate(group);
    std::vector<std::optional<Sweep>> sweeps = map(statements.value_or(std::vector<Statement>()), as_sweep);
    if (!statements || !std::ranges::all_of(sweeps, &std::optional<Sweep>::has_value))
      return add_script(group);
    declared_ = concat(declared_, Script{group}.arrays());
    for (const std::optional<Sweep>& sweep : sweeps) add_formula(*sweep);
  }

  Schedule finish(const Tensors& results) {
    Schedule schedule(map(results, [this](const Tensor& array) { return version_of(array); }));
    for (const auto& [tensor, sweep] : written_) {
      if (schedule.find(producer_of(tensor)) != nullptr) restore_loops(schedule[tensor], sweep);
    }
    for (const Tensor& helper : helpers_) {
      const Stage* stage = schedule.find(producer_of(helper));
      if (stage != nullptr && !contains(schedule.outputs(), helper) &&
          std::ranges::none_of(schedule.readers_of(*stage), &Stage::script))
        schedule.compute_inline(helper);
    }
    return schedule;
  }

 private:
  /// An array of the steps' own starts as zeros.
  Tensor version_of(const Tensor& array) {
    if (auto found = versions_.find(&array.definition()); found != versions_.end()) return found->second;
    if (!contains(declared_, array)) return array;
    set(array, make_compute(name_of(array) + ".zeros",
                            {axes_over(array.shape()), {arith::real(array.dtype(), 0)}})[0]);
    return helpers_.emplace_back(version_of(array));
  }

  void set(const Tensor& array, const Tensor& version) {
    versions_.insert_or_assign(&array.definition(), version);
  }

  static Expr reading(const Expr& root, const std::function<Tensor(const Tensor&)>& source) {
    return rewrite(
        root, [&](const Expr& e) { return e->op == Op::Read ? source(Tensor::read_by(e))(e->args) : e; });
  }

  /// With each array read as it is now.
  Expr current(const Expr& e) {
    return reading(e, [this](const Tensor& array) { return version_of(array); });
  }

  void add_formula(const Sweep& sweep) {
    Tensor array = sweep.statement.array();
    std::string name = sweep.statement.name.empty() ? name_of(array) : sweep.statement.name;
    const Exprs& axes = sweep.unwound.axes;
    if (!sweep.combine) {
      Expr value = if_then_else(sweep.condition, assuming(sweep.condition, sweep.value), sweep.element);
      set(array, make_compute(name, {axes, {current(value)}})[0]);
      written_.emplace_back(version_of(array), sweep);
      return;
    }

    Op combine = *sweep.combine;
    Expr initial = current(sweep.initial.defined() ? sweep.initial : sweep.element);
    if (initial->op == Op::Read) {
      const auto* filled = std::get_if<Formula>(&producer_of(Tensor::read_by(initial)).work);
      if (filled != nullptr && !sweep.initial.defined() && !filled->reduction && is_const(filled->terms[0]))
        initial = filled->terms[0];
    }
    // A schedule may merge an identity in many times, which a least or a greatest value does not mind.
    Expr identity = identity_of(combine, array.dtype());
    bool is_neutral = is_const(initial) &&
                      (combine == Op::Min || combine == Op::Max || as_real(initial) == as_real(identity));
    Expr left = arith::data_var("x", array.dtype()), right = arith::data_var("y", array.dtype());
    Reducer reducer{{left}, {right}, {apply(combine, {left, right})}, {is_neutral ? initial : identity}};
    Tensor total =
        make_compute(name, {axes,
                            {current(sweep.value)},
                            Reduction{reducer, sweep.unwound.others, current(sweep.condition)}})[0];
    written_.emplace_back(total, sweep);
    if (is_neutral) return set(array, total);
    Exprs again = copies_of(axes);
    Expr merged = apply(combine, {substitute(initial, pair_up(axes, again)), total(again)});
    set(array, helpers_.emplace_back(make_compute(name + ".total", {again, {merged}})[0]));
  }

  /// Whether the steps set each element of the array, and read none.
  static bool overwrites(const Steps& steps, const Tensor& array) {
    bool is_read = false, is_covered = false;
    std::function<void(const Steps&, const Exprs&, bool)> walk = [&](const Steps& body, const Exprs& loops,
                                                                     bool always) {
      for (const Step& step : body) {
        bool is_store = step.kind == Step::Assign && step.target->op == Op::Read;
        Exprs read =
            is_store ? step.target->args : Exprs{step.kind == Step::Loop ? step.target->extent : step.target};
        if (step.kind == Step::Assign) read.push_back(step.value);
        is_read = is_read || !reads_of(array, read).empty();
        if (is_store && always && Tensor::read_by(step.target) == array) {
          std::optional<Unwound> unwound = unwind(loops, step.target->args, array.shape(), {});
          is_covered = is_covered || (unwound && unwound->others.empty());
        }
        bool is_loop = step.kind == Step::Loop;
        walk(step.body, is_loop ? concat(loops, {step.target}) : loops, always && is_loop);
        walk(step.otherwise, loops, false);
      }
    };
    walk(steps, {}, true);
    return is_covered && !is_read;
  }

  void add_script(const Steps& group) {
    Tensors own = Script{group}.arrays(), arrays = arrays_written(group);
    std::erase_if(arrays, [&](const Tensor& array) { return contains(own, array); });
    if (arrays.empty()) return;
    Script script;
    for (const Tensor& array : arrays) {
      Tensor result =
          script.results.emplace_back(make_placeholder(name_of(array), array.dtype(), array.shape()));
      script.steps.push_back({Step::Declare, result(Exprs(array.rank(), 0))});
      if ((contains(declared_, array) && !versions_.contains(&array.definition())) ||
          overwrites(group, array))
        continue;
      Exprs axes = axes_over(array.shape());
      script.steps.push_back(in_loops(axes, {Step::Assign, result(axes), version_of(array)(axes)}));
    }
    auto source = [&](const Tensor& array) {
      auto written = std::ranges::find(arrays, array);
      return written != arrays.end() ? script.results[written - arrays.begin()]
             : contains(own, array)  ? array
                                     : version_of(array);
    };
    std::string name;
    Script::visit(group, [&](const Step& step) { name = step.name.empty() ? name : step.name; });
    script.steps = concat(script.steps, redirected(group, source, {}));
    Tensors versions = make_script(name.empty() ? name_of(arrays.back()) : name, script);
    for (size_t i = 0; i < arrays.size(); ++i) set(arrays[i], versions[i]);
  }

  static Steps redirected(const Steps& steps, const std::function<Tensor(const Tensor&)>& source,
                          arith::Substitution loops) {
    auto changed = [&](const Expr& e) { return e.defined() ? reading(substitute(e, loops), source) : e; };
    return map(steps, [&](const Step& step) {
      if (step.kind == Step::Loop)
        loops[step.target] = index_var(step.target->name, changed(step.target->extent));
      return Step{step.kind,
                  changed(step.target),
                  changed(step.value),
                  redirected(step.body, source, loops),
                  redirected(step.otherwise, source, loops),
                  step.mark};
    });
  }

  Tensors declared_;
  Tensors helpers_;  ///< The stages that stand for no statement.
  std::unordered_map<const Tensor::Definition*, Tensor> versions_;
  std::vector<std::pair<Tensor, Sweep>> written_;
};

}  // namespace

Schedule stage_loops(const Steps& steps, const Tensors& results) {
  Stager stager;
  for (Steps& group : groups_of(steps)) stager.add(std::move(group));
  return stager.finish(results);
}

Step in_loops(const Exprs& axes, Step innermost) {
  for (const Expr& axis : std::views::reverse(axes))
    innermost = {Step::Loop, axis, {}, {std::move(innermost)}};
  return innermost;
}

}  // namespace ferrule::te
