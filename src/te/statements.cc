#include "te/statements.h"

#include "arith/rewrite.h"
#include "support/stack.h"
#include "te/ranges.h"

namespace ferrule::te {
namespace {

using arith::Op;

Exprs conjuncts(const Expr& condition) {
  const Exprs& x = condition->args;
  if (condition->op == Op::If && is_false(x[2])) return concat(conjuncts(x[0]), conjuncts(x[1]));
  if (condition->op != Op::And) return {condition};
  Exprs all;
  for (const Expr& part : x) all = concat(all, conjuncts(part));
  return all;
}

bool reads_any(const Expr& e, const Tensors& arrays) {
  Tensors read = tensors_read({e});
  return std::ranges::find_first_of(read, arrays) != read.end();
}

/// Drops the values of the variables that `step` may change, and of those whose sources it may.
void forget(arith::Substitution& variables, const Step& step) {
  Tensors written = arrays_written({step});
  std::erase_if(variables, [&](const auto& entry) { return reads_any(entry.second, written); });
  Script::visit({step}, [&](const Step& inner) {
    if (inner.kind == Step::Assign || inner.kind == Step::Declare) variables.erase(inner.target);
  });
}

/// Whether `first` sets the element that `next` then updates, in just the first iteration that reaches it.
bool initialises(const Statement& first, const Statement& next, arith::Substitution& start) {
  if (first.loops != next.loops || first.target != next.target || first.initial.defined() ||
      reads_any(first.value, {first.array()}))
    return false;
  Expr condition = arith::boolean(true);
  for (const Expr& guard : first.guards) {
    if (!contains(next.guards, guard)) condition = condition && guard;
  }
  for (const Expr& loop : next.loops) {
    if (mentions(next.target, loop)) continue;
    start[loop] = 0;
    if (loop->extent != 1 && !is_false(substitute(condition, loop, index_var("later", loop->extent) + 1)))
      return false;
  }
  // No guard may skip that iteration, other than one that skips the element.
  auto keeps_start = [&](const Expr& guard) {
    Expr there = substitute(guard, start);
    return is_true(there) || (there == guard && contains(first.guards, guard));
  };
  return !start.empty() && is_true(substitute(condition, start)) &&
         std::ranges::all_of(next.guards, keeps_start);
}

class Separator {
 public:
  explicit Separator(const Steps& steps) : written_(arrays_written(steps)) { add(steps, {}, {}); }

  std::optional<std::vector<Statement>> result() const {
    return is_sound_ ? std::optional(found_) : std::nullopt;
  }

 private:
  void add(const Steps& steps, const Statement& around, arith::Substitution variables) {
    require_stack();
    for (const Step& step : steps) {
      if (step.kind == Step::Loop) forget(variables, step);
      Expr target = step.target->op == Op::Var && step.kind != Step::Branch
                        ? step.target
                        : substitute(step.target, variables);
      Expr value = step.kind == Step::Assign ? substitute(step.value, variables) : Expr();
      if (step.kind == Step::While) is_sound_ = false;
      if (step.kind == Step::Loop) add_loop(step, around, variables);
      if (step.kind == Step::Branch) add_branch(step, target, around, variables);
      forget(variables, step);
      if (step.kind == Step::Assign && target->op == Op::Var) variables[target] = value;
      if (step.kind == Step::Assign && target->op != Op::Var)
        add_statement({around.loops, around.marks, around.guards, target, value, step.name});
    }
  }

  void add_branch(const Step& step, const Expr& condition, const Statement& around,
                  const arith::Substitution& variables) {
    is_sound_ = is_sound_ && !reads_any(condition, written_);
    add(step.body, {around.loops, around.marks, concat(around.guards, conjuncts(condition))}, variables);
    add(step.otherwise, {around.loops, around.marks, concat(around.guards, {!condition})}, variables);
  }

  /// The loop can be copied for each of its statements if its iterations share no element through two of
  /// them.
  void add_loop(const Step& loop, const Statement& around, const arith::Substitution& variables) {
    size_t first = found_.size();
    add(loop.body, {concat(around.loops, {loop.target}), concat(around.marks, {loop.mark}), around.guards},
        variables);
    Exprs inner;
    Script::visit(loop.body, [&](const Step& step) {
      if (step.kind == Step::Loop) inner.push_back(step.target);
    });
    for (const Tensor& array : arrays_written(loop.body)) {
      Exprs elements;
      int users = 0;
      for (size_t i = first; i < found_.size(); ++i) {
        Exprs own = reads_of(array, found_[i].expressions());
        users += own.empty() ? 0 : 1;
        elements = concat(elements, own);
      }
      is_sound_ = is_sound_ && (users == 1 || lie_apart(elements, loop.target, inner));
    }
  }

  void add_statement(Statement statement) {
    for (const Expr& e : statement.expressions())
      is_sound_ = is_sound_ && strangers(e, statement.loops).empty();
    if (arith::Substitution start; !found_.empty() && initialises(found_.back(), statement, start)) {
      statement.initial = substitute(found_.back().value, start);
      found_.pop_back();
    }
    found_.push_back(std::move(statement));
  }

  Tensors written_;
  std::vector<Statement> found_;
  bool is_sound_ = true;
};

}  // namespace

Exprs Statement::expressions() const {
  return concat(guards, initial.defined() ? Exprs{target, value, initial} : Exprs{target, value});
}

Tensors arrays_written(const Steps& steps) {
  Tensors written;
  Script::visit(steps, [&](const Step& step) {
    if (step.kind == Step::Assign && step.target->op == Op::Read &&
        !contains(written, Tensor::read_by(step.target)))
      written.push_back(Tensor::read_by(step.target));
  });
  return written;
}

std::optional<std::vector<Statement>> separate(const Steps& steps) { return Separator(steps).result(); }

}  // namespace ferrule::te
