#include "te/nest.h"

#include <ranges>

#include "arith/print.h"
#include "te/ranges.h"

namespace ferrule::te {
namespace {

bool is_attached(const Stage& stage) { return stage.place == Stage::Place::Attached; }

/// How many loops of `outer` are around all the work of `inner`; 0 if it is elsewhere.
size_t depth_within(const Schedule& schedule, const Stage& outer, const Stage& inner) {
  if (&inner == &outer) return outer.leaves.size();
  if (!is_attached(inner)) return 0;
  auto [host, depth] = schedule.host_of(inner);
  return host == &outer ? depth : depth_within(schedule, outer, *host);
}

/// A stage that has lent its loops holds just the tile that its parent reads in them.
void require_still_in_step(const Schedule& schedule, const Stage& stage) {
  const Stage& parent = *schedule.find(*stage.parent);
  auto is_known = [&](const Expr& axis) {
    return contains(parent.leaves, axis) ||
           std::ranges::any_of(parent.relations, [&](const Stage::Relation& r) {
             return r.whole == axis || r.outer == axis || r.inner == axis;
           });
  };
  if (schedule.readers_of(stage) != std::vector{&parent} || (is_attached(parent) && !parent.has_lent) ||
      !std::ranges::all_of(stage.within, is_known))
    throw stage
        .error("it has lent its loops to {}, which must stay in them as its one reader",
               quote(parent.op->name))
        .hint("add caches and attach consumers before reverse_compute_at");
}

void require_well_placed(const Schedule& schedule, const Stage& stage) {
  Schedule::Host host = schedule.host_of(stage);
  const Stage& parent = *host.stage;
  size_t depth = host.depth, deepest = parent.leaves.size();
  if (stage.has_lent) require_still_in_step(schedule, stage);
  auto choices = [&] {
    return deepest == 0
               ? "it can only be computed further out, or at the root"
               : "it can be computed at " + join(sublist(parent.leaves, 0, static_cast<int64_t>(deepest)));
  };
  for (size_t i = 0; i < depth; ++i) {
    if (parent.mark_of(parent.leaves[i]) != Mark::Vectorized) continue;
    deepest = i;
    throw stage.error("it is computed inside {}, which is vectorized", parent.leaves[i]).hint(choices());
  }
  for (const Stage* reader : schedule.readers_of(stage)) {
    deepest = std::min(deepest, depth_within(schedule, parent, *reader));
    if (deepest < depth) {
      throw stage
          .error("it is computed inside loop {} of {}, but {} reads it outside that loop",
                 parent.leaves[depth - 1], quote(parent.op->name), quote(reader->op->name))
          .hint(choices());
    }
  }
  for (const auto& [leaf, mark] : stage.marks) {
    if (is_bound(mark) && !is_thread(mark))
      throw stage.error("it is computed inside one block, so {} cannot be bound to {}", leaf, mark)
          .hint("bind it to a threadIdx, or use compute_root");
  }
}

class BoundInference {
 public:
  BoundInference(const Schedule& schedule, const arith::Substitution& sizes, bool on_gpu)
      : schedule_(schedule), sizes_(sizes), on_gpu_(on_gpu) {}

  std::deque<Nest> infer(const Stage& root) {
    std::vector<const Stage*> stages = stages_within(schedule_, root);
    has_threads_ = on_gpu_ && std::ranges::any_of(stages, binds_threads);
    for (const Stage* stage : stages) add(*stage);
    return std::move(nests_);
  }

 private:
  static bool binds_threads(const Stage* stage) {
    return std::ranges::any_of(stage->marks | std::views::values, is_thread);
  }

  Mark effective(Mark mark) const {
    return on_gpu_ || !is_bound(mark) ? mark : is_thread(mark) ? Mark::Serial : Mark::Parallel;
  }

  const Nest& nest_of(const Stage& stage) const { return *std::ranges::find(nests_, &stage, &Nest::stage); }

  void add(const Stage& stage) {
    Nest nest{&stage};
    Exprs shape = map(stage.formula.axes, [&](const Expr& axis) { return substitute(axis->extent, sizes_); });
    nest.starts = Exprs(shape.size(), 0);
    nest.extents = shape;
    if (is_attached(stage)) {
      auto [host, depth] = schedule_.host_of(stage);
      nest.parent = &nest_of(*host);
      nest.depth = depth;
      nest.is_shared = has_threads_ && ((stage.wants_shared && !stage.has_lent) || binds_threads(&stage));
      if (!stage.has_lent) shrink_to_reads(nest);
    }

    arith::Substitution extents = pair_up(stage.formula.axes, nest.extents);
    for (const Expr& axis : stage.formula.reduction_axes())
      extents[axis] = max(substitute(axis->extent, sizes_), 0);
    extents = stage.all_extents(std::move(extents));
    nest.loops = map(stage.leaves, [&](const Expr& leaf) { return index_var(leaf->name, extents.at(leaf)); });
    nest.marks = map(stage.leaves, [&](const Expr& leaf) { return effective(stage.mark_of(leaf)); });
    // A loop of one iteration is not written, so the algebra should know its value.
    nest.axes = pair_up(stage.leaves,
                        map(nest.loops, [](const Expr& loop) { return loop->extent == 1 ? Expr(0) : loop; }));
    if (stage.has_lent) {
      for (const Expr& axis : stage.within)
        nest.axes[axis] = nest_of(*schedule_.find(*stage.parent)).axes.at(axis);
    }
    Stage::Unfolded at = stage.unfold(extents, nest.axes);
    nest.axes = at.values;
    nest.spatial_guards = at.spatial_guards;
    nest.reduction_guards = at.reduction_guards;
    for (size_t i = 0; i < shape.size(); ++i) {
      Expr& position = at.values[stage.formula.axes[i]];
      position = nest.index.emplace_back(nest.starts[i] + position);
      if (nest.extents[i] != shape[i] || nest.starts[i] != 0 || stage.has_lent)
        nest.spatial_guards = concat(nest.spatial_guards, {0 <= position, position < shape[i]});
    }
    if (stage.has_lent) shrink_to_tile(nest);
    at.values.insert(sizes_.begin(), sizes_.end());
    nest.formula =
        schedule_.resolved(stage).transformed([&](const Expr& e) { return substitute(e, at.values); });
    if (auto& reduction = nest.formula.reduction) {
      for (Expr& e : reduction->reducer.combined) e = substitute(e, sizes_);
    }
    nests_.push_back(std::move(nest));
  }

  /// The loops that run, or whose threads all count, during the life of the nest's buffer.
  Exprs varying_for(const Nest& nest) const {
    Exprs fixed, varying;
    for (const Nest* inner = &nest; inner->parent != nullptr; inner = inner->parent)
      fixed = concat(fixed, sublist(inner->parent->loops, 0, static_cast<int64_t>(inner->depth)));
    for (const Nest& other : nests_) {
      for (size_t i = 0; i < other.loops.size(); ++i) {
        if (is_bound(other.marks[i]) ? nest.is_shared && is_thread(other.marks[i])
                                     : !contains(fixed, other.loops[i]))
          varying.push_back(other.loops[i]);
      }
    }
    return varying;
  }

  /// To the box around these indices.
  static void shrink(Nest& nest, const std::vector<Index>& indices, const Exprs& varying) {
    for (size_t axis = 0; axis < nest.extents.size(); ++axis) {
      std::optional<Range> range = range_of(map(indices, [&](const Index& i) { return i[axis]; }), varying);
      if (range && !is_true(nest.extents[axis] <= range->width + 1)) {
        nest.starts[axis] = range->start;
        nest.extents[axis] = range->width + 1;
      }
      nest.extents[axis] = max(nest.extents[axis], 0);
    }
  }

  void shrink_to_reads(Nest& nest) const {
    Exprs reads;
    for (const Nest& reader : nests_) {
      for (const Tensor& output : nest.stage->op->outputs())
        reads = concat(reads, reads_of(output, reader.formula.expressions()));
    }
    shrink(nest, map(reads, [](const Expr& read) { return read->args; }), varying_for(nest));
  }

  static void shrink_to_tile(Nest& nest) {
    for (const Nest* inner = &nest; nest.is_shared && inner->parent != nullptr; inner = inner->parent) {
      for (size_t i = 0; i < inner->depth; ++i) {
        if (is_thread(inner->parent->marks[i]))
          throw nest.stage
              ->error("it cannot bind threads of its own inside {}, which it has lent and is bound too",
                      inner->parent->loops[i])
              .hint("attach it with compute_at");
      }
    }
    shrink(nest, {nest.index}, nest.loops);
  }

  const Schedule& schedule_;
  const arith::Substitution& sizes_;
  bool on_gpu_, has_threads_ = false;
  std::deque<Nest> nests_;
};

}  // namespace

std::vector<const Stage*> stages_within(const Schedule& schedule, const Stage& root) {
  std::vector<const Stage*> stages = {&root};
  for (const Stage& stage : std::views::reverse(schedule.stages())) {
    if (!is_attached(stage)) continue;
    const Stage* parent = schedule.find(*stage.parent);
    if (!contains(stages, parent) && parent->place != Stage::Place::Inline) continue;
    require_well_placed(schedule, stage);
    stages.push_back(&stage);
  }
  return stages;
}

std::deque<Nest> infer_bounds(const Schedule& schedule, const Stage& root, const arith::Substitution& sizes,
                              bool on_gpu) {
  return BoundInference(schedule, sizes, on_gpu).infer(root);
}

}  // namespace ferrule::te
