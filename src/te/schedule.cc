#include "te/schedule.h"

#include <unordered_set>

#include "arith/print.h"
#include "support/stack.h"

namespace ferrule::te {
namespace {

using arith::Op;

Exprs read_all(const Tensors& tensors, const Exprs& index) {
  return map(tensors, [&](const Tensor& tensor) { return tensor(index); });
}

bool is_shared_scope(const std::string& scope) {
  if (scope == "shared" || scope == "local" || scope == "global") return scope == "shared";
  throw Error(ErrorKind::Value, "there is no scope {}", quote(scope))
      .hint("the scopes are local, shared and global");
}

/// Takes the loops of the reduction away from a stage.
void drop_reduction(Stage& stage) {
  std::erase_if(stage.leaves, [&](const Expr& leaf) { return stage.reduces(leaf); });
  std::erase_if(stage.relations,
                [&](const Stage::Relation& relation) { return stage.reduces(relation.whole); });
  std::erase_if(stage.marks, [&](const auto& entry) { return stage.reduces(entry.first); });
  stage.reducing.clear();
}

void require_own_loops(const Stage& stage, std::string_view action) {
  if (stage.has_lent)
    throw stage.error("cannot {} it, as it has lent its loops to {}", action, quote(stage.parent->name))
        .hint("do that before reverse_compute_at");
}

void move(Stage& stage, Stage::Place place) {
  if (stage.has_lent) stage.restart();
  stage.place = place;
}

}  // namespace

Schedule::Schedule(Tensors outputs) : outputs_(std::move(outputs)) {
  std::unordered_set<const Operation*> seen;
  std::function<void(const Tensor&)> add = [&](const Tensor& tensor) {
    require_stack();
    const Operation& op = producer_of(tensor);
    if (op.is_placeholder() || !seen.insert(&op).second) return;
    Stage stage(op);
    std::ranges::for_each(stage.inputs(), add);
    stages_.push_back(std::move(stage));
  };
  std::ranges::for_each(outputs_, add);
}

const Stage* Schedule::find(const Operation& op) const {
  auto found = std::ranges::find(stages_, &op, [](const Stage& stage) { return stage.op.get(); });
  return found != stages_.end() ? &*found : nullptr;
}

Stage& Schedule::operator[](const Tensor& tensor) {
  if (const Stage* stage = find(producer_of(tensor))) return stages_[stage - stages_.data()];
  throw Error(
      ErrorKind::Value, "{} {}", quote(name_of(tensor)),
      producer_of(tensor).is_placeholder() ? "is a placeholder, and has no stage" : "is not in this schedule")
      .hint("the stages are " +
            join(stages_, ", ", [](const Stage& stage) { return quote(stage.op->name); }));
}

bool Schedule::depends_on(const Stage& consumer, const Operation& producer) const {
  std::unordered_set<const Operation*> reached = {&producer};
  for (const Stage& stage : stages_) {
    if (std::ranges::any_of(stage.inputs(),
                            [&](const Tensor& input) { return reached.contains(&producer_of(input)); }))
      reached.insert(stage.op.get());
  }
  return consumer.op.get() != &producer && reached.contains(consumer.op.get());
}

void Schedule::require_movable(const Stage& stage, std::string_view action) const {
  stage.require_formula(action);
  auto is_own = [&](const Tensor& tensor) { return &producer_of(tensor) == stage.op.get(); };
  if (std::ranges::any_of(outputs_, is_own))
    throw stage.error("cannot {} an output, all of which must be stored", action)
        .hint("cache_write gives a stage that can move");
  for (const Stage& reader : stages_) {
    if (reader.script() != nullptr && std::ranges::any_of(reader.inputs(), is_own))
      throw stage.error("cannot {} what the script {} reads", action, quote(reader.op->name))
          .hint("it must stay at the root");
  }
}

void Schedule::compute_root(const Tensor& tensor) { move((*this)[tensor], Stage::Place::Root); }

void Schedule::compute_inline(const Tensor& tensor) {
  Stage& stage = (*this)[tensor];
  require_movable(stage, "inline");
  if (stage.formula.reduction)
    throw stage.error("cannot inline a reduction, which needs loops")
        .hint("compute_at places it inside its consumer");
  move(stage, Stage::Place::Inline);
}

void Schedule::compute_at(const Tensor& tensor, const Tensor& consumer, const Expr& leaf) {
  Stage &stage = (*this)[tensor], &parent = (*this)[consumer];
  require_movable(stage, "attach");
  if (!depends_on(parent, *stage.op)) {
    std::vector<std::string> choices;
    for (const Stage& other : stages_) {
      if (depends_on(other, *stage.op)) choices.push_back(quote(other.op->name));
    }
    throw stage.error("cannot be computed inside {}, which does not use it", quote(parent.op->name))
        .hint("it is used by " + join(choices));
  }
  parent.position(leaf);
  move(stage, Stage::Place::Attached);
  stage.parent = parent.op.get();
  stage.within = {leaf};
}

void Schedule::reattach(const Operation& from, const Operation& to) {
  for (Stage& stage : stages_) {
    if (stage.parent == &from) stage.parent = &to;
  }
}

void Schedule::decompose_reduction(const Tensor& tensor, const Expr& leaf) {
  Stage& stage = (*this)[tensor];
  size_t position = stage.position(leaf);
  if (!stage.formula.reduction) throw stage.error("it has no reduction to decompose");
  for (size_t i = 0; i < position; ++i) {
    if (!stage.reduces(stage.leaves[i])) continue;
    throw stage.error("its totals cannot start inside {}, which is reduced over", stage.leaves[i])
        .hint("decompose it at that loop, or further out");
  }
  stage.totals_start = leaf;
}

void Schedule::set_scope(const Tensor& tensor, const std::string& scope) {
  (*this)[tensor].wants_shared = is_shared_scope(scope);
}

Tensors Schedule::insert_before(const Operation& consumer, const std::string& name, Formula formula) {
  Tensors added = make_compute(name, std::move(formula));
  stages_.emplace(stages_.begin() + (find(consumer) - stages_.data()), producer_of(added[0]));
  return added;
}

Tensor Schedule::cache_read(const Tensor& tensor, const std::string& scope, const Tensors& readers) {
  is_shared_scope(scope);
  if (readers.empty())
    throw Error(ErrorKind::Value, "the cache of {} needs a reader", quote(name_of(tensor)));
  const Stage* first = &(*this)[readers[0]];
  for (const Tensor& reader : readers) {
    const Stage& stage = (*this)[reader];
    stage.require_formula("add a cache to");
    if (!contains(stage.inputs(), tensor)) {
      throw stage.error("it does not read {}", quote(name_of(tensor)))
          .hint("it reads " +
                join(stage.inputs(), ", ", [](const Tensor& input) { return quote(name_of(input)); }));
    }
    first = std::min(first, &stage);
  }
  Exprs axes = axes_over(tensor.shape());
  Tensor cache = insert_before(*first->op, name_of(tensor) + "." + scope, {axes, {tensor(axes)}})[0];
  set_scope(cache, scope);
  for (const Tensor& reader : readers) {
    Formula& formula = (*this)[reader].formula;
    formula = formula.transformed([&](const Expr& root) {
      return rewrite(root, [&](const Expr& e) {
        return e->op == Op::Read && Tensor::read_by(e) == tensor ? cache(e->args) : e;
      });
    });
  }
  return cache;
}

Tensors Schedule::cache_write(const Tensor& tensor, const std::string& scope, bool takes_loops) {
  is_shared_scope(scope);
  const Stage before = (*this)[tensor];
  before.require_formula("add a cache to");
  require_own_loops(before, "add a cache to");
  Exprs axes = copies_of(before.formula.axes, ".c");
  Formula work = before.formula.transformed(
      [&](const Expr& e) { return substitute(e, pair_up(before.formula.axes, axes)); });
  work.axes = axes;
  Tensors cache = insert_before(*before.op, before.op->name + "." + scope, std::move(work));
  Stage &stage = (*this)[tensor], &added = (*this)[cache[0]];
  stage.formula = {before.formula.axes, read_all(cache, before.formula.axes)};
  drop_reduction(stage);
  if (takes_loops) {
    std::shared_ptr<const Operation> op = added.op;
    added = before;
    added.op = op;
    reattach(*stage.op, *op);
    stage.restart();
  }
  set_scope(cache[0], scope);
  return cache;
}

Tensors Schedule::rfactor(const Tensor& tensor, const Expr& leaf, int64_t new_axis) {
  const Stage before = (*this)[tensor];
  const Formula& whole = before.formula;
  size_t factored = before.position(leaf);
  require_own_loops(before, "rfactor");
  if (!before.reduces(leaf)) {
    Exprs choices = before.leaves;
    std::erase_if(choices, [&](const Expr& other) { return !before.reduces(other); });
    throw before.error("cannot rfactor {}, which is not reduced over", leaf)
        .hint(choices.empty() ? "it has no reduction" : "it reduces over " + join(choices));
  }
  int64_t rank = std::ssize(whole.axes) + 1;
  if (new_axis < -rank || new_axis >= rank)
    throw before.error("factor_axis {} is out of range for rank {}", new_axis, rank);
  auto with_factor = [&](Exprs index, const Expr& factor) {
    index.insert(index.begin() + (new_axis + rank) % rank, factor);
    return index;
  };

  arith::Substitution extents;
  for (const Expr& axis : concat(whole.axes, whole.reduction->axes)) extents[axis] = axis->extent;
  Exprs loops = copies_of(before.leaves), axes = copies_of(whole.axes);
  Stage::Unfolded at = before.unfold(before.all_extents(extents), pair_up(before.leaves, loops));
  for (size_t i = 0; i < axes.size(); ++i) at.values[whole.axes[i]] = axes[i];
  Formula partial = whole.transformed([&](const Expr& e) { return substitute(e, at.values); });
  partial.axes = with_factor(axes, loops[factored]);
  Reduction& rest = *partial.reduction;
  rest.axes.clear();
  for (size_t i = 0; i < loops.size(); ++i) {
    if (before.reduces(before.leaves[i]) && i != factored) rest.axes.push_back(loops[i]);
  }
  for (const Expr& guard : at.reduction_guards)
    rest.condition = if_then_else(guard, rest.condition, arith::boolean(false));
  Tensors partials = insert_before(*before.op, before.op->name + ".rf", std::move(partial));

  Stage& stage = (*this)[tensor];
  Expr merged = copies_of({leaf}, ".v")[0];
  stage.formula = {whole.axes, read_all(partials, with_factor(whole.axes, merged)),
                   Reduction{whole.reduction->reducer, {merged}}};
  drop_reduction(stage);
  stage.leaves.push_back(stage.reducing.emplace_back(merged));
  return partials;
}

Formula Schedule::resolved(const Stage& stage) const {
  std::unordered_map<const Stage*, Formula> inlined;
  std::function<Expr(const Expr&)> resolve = [&](const Expr& root) {
    require_stack();
    return rewrite(root, [&](const Expr& e) {
      const Stage* source = e->op == Op::Read ? find(producer_of(Tensor::read_by(e))) : nullptr;
      if (source == nullptr || source->place != Stage::Place::Inline) return e;
      if (!inlined.contains(source)) inlined.emplace(source, source->formula.transformed(resolve));
      return substitute(inlined[source].terms[position_of(Tensor::read_by(e))],
                        pair_up(source->formula.axes, e->args));
    });
  };
  return stage.formula.transformed(resolve);
}

Tensors Schedule::inputs_of(const Stage& stage) const {
  return stage.script() != nullptr ? stage.inputs() : tensors_read(resolved(stage).expressions());
}

std::vector<const Stage*> Schedule::readers_of(const Stage& stage) const {
  std::vector<const Stage*> readers;
  for (const Stage& other : stages_) {
    if (other.place != Stage::Place::Inline &&
        contains(map(inputs_of(other), [](const Tensor& input) { return &producer_of(input); }),
                 stage.op.get()))
      readers.push_back(&other);
  }
  return readers;
}

Schedule::Host Schedule::host_of(const Stage& stage) const {
  for (const Stage* host = find(*stage.parent);; host = find(*host->parent)) {
    if (host->place == Stage::Place::Inline)
      throw stage.error("it is computed inside {}, which is inlined and has no loops", quote(host->op->name))
          .hint("attach it to a consumer of that");
    if (size_t depth = host->depth_of(stage.within); depth > 0) return {host, depth};
    if (!host->has_lent)
      throw stage
          .error("it is computed inside {}, which is no longer a loop of {}", stage.within.back(),
                 quote(host->op->name))
          .hint("the loops there are " + join(host->leaves));
  }
}

}  // namespace ferrule::te
