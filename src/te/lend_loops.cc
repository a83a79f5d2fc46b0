// Moving a consumer into its producer's loops. A kernel is the loops of the stage whose result it stores, so
// it is really the loops that move: the producer lends its outer ones, and is then attached inside them.

#include "arith/print.h"
#include "te/schedule.h"

namespace ferrule::te {
namespace {

bool share_any(const Exprs& a, const Exprs& b) { return std::ranges::find_first_of(a, b) != a.end(); }

/// The leaves of each axis that `lent` cut into tiles, and of those that are fused with one.
Exprs leaves_tied_to(const Stage& stage, Exprs lent) {
  for (size_t known = 0; std::exchange(known, lent.size()) < lent.size();) {
    for (const Expr& axis : stage.formula.axes) {
      Exprs own = stage.leaves_of(axis);
      if (!share_any(own, lent)) continue;
      std::erase_if(own, [&](const Expr& leaf) { return contains(lent, leaf); });
      lent = concat(lent, own);
    }
  }
  return lent;
}

/// For each axis of the consumer that runs along a tiled axis of the producer, that axis.
arith::Substitution pair_axes(const Stage& producer, const Exprs& tied, const Stage& consumer,
                              const Exprs& reads) {
  arith::Substitution pairs;
  for (size_t i = 0; i < producer.formula.axes.size(); ++i) {
    const Expr &axis = producer.formula.axes[i], &index = reads[0]->args[i];
    if (!share_any(producer.leaves_of(axis), tied)) continue;
    if (contains(consumer.formula.axes, index) && index->extent == axis->extent &&
        std::ranges::all_of(reads, [&](const Expr& read) { return read->args[i] == index; }) &&
        pairs.emplace(index, axis).second)
      continue;
    throw consumer
        .error("it cannot share the loops over {} of {}, which it reads at {}", axis,
               quote(producer.op->name),
               join(reads, " and ", [](const Expr& read) { return bracketed(read->args); }))
        .hint("each of its elements must need one position along that axis; compute_at has no such limit");
  }
  return pairs;
}

/// Adds the loop over one tile of `axis`, which stands for the producer's `digits` of `paired`.
void add_tile_loop(Stage& stage, const Expr& axis, const Expr& paired, const Exprs& digits) {
  std::string name = fmt::format("ax{}", stage.implied.size());
  Expr loop = arith::index_var(name, 1);
  // A split by 1 says that the two axes are equal.
  stage.relations.insert(stage.relations.begin(), {Stage::Relation::FixesInner, axis, paired, loop});
  for (const Expr& digit : digits) {
    Expr longer = index_var(name, loop->extent * digit->extent);
    stage.relations.push_back({Stage::Relation::Fuses, longer, std::exchange(loop, longer), digit});
  }
  stage.implied.push_back(loop);
}

}  // namespace

void Schedule::lend_loops(Stage& producer, size_t count, Stage& consumer) {
  consumer.require_formula("move");
  require_movable(producer, "share the loops of");
  std::vector<const Stage*> readers = readers_of(producer);
  if (readers != std::vector<const Stage*>{&consumer}) {
    throw consumer.error("it can share the loops of {} only as its one reader", quote(producer.op->name))
        .hint("that is read by " + join(readers, ", ", [](const Stage* s) { return quote(s->op->name); }));
  }
  if (producer.place != Stage::Place::Root)
    throw producer.error("it has no kernel of its own, so its loops cannot be shared")
        .hint("use compute_root");
  for (const Stage& other : stages_) {
    if (other.place == Stage::Place::Attached && other.parent == consumer.op.get())
      throw consumer.error("it cannot move, as {} is computed inside it", quote(other.op->name))
          .hint("move it first");
  }
  Exprs lent = sublist(producer.leaves, 0, static_cast<int64_t>(count));
  for (const Expr& leaf : lent) {
    if (producer.reduces(leaf))
      throw consumer
          .error("it cannot go inside {}, where {} is still being reduced", leaf, quote(producer.op->name))
          .hint("choose a loop further out");
  }

  Stage moved = consumer;
  moved.restart();
  Exprs tied = leaves_tied_to(producer, lent), placed = lent, reads;
  for (const Tensor& output : producer.op->outputs())
    reads = concat(reads, reads_of(output, resolved(moved).expressions()));
  arith::Substitution pairs = pair_axes(producer, tied, moved, reads);
  std::ranges::copy_if(
      producer.relations, std::back_inserter(moved.relations),
      [&](const Stage::Relation& r) { return share_any(producer.leaves_of(r.whole), tied); });
  moved.implied.clear();
  for (const Expr& axis : moved.leaves) {
    if (!pairs.contains(axis)) {
      moved.implied.push_back(axis);
      continue;
    }
    Exprs digits = producer.leaves_of(pairs[axis]);
    std::erase_if(digits, [&](const Expr& leaf) { return contains(placed, leaf); });
    placed = concat(placed, digits);
    add_tile_loop(moved, axis, pairs[axis], digits);
  }
  moved.leaves = concat(lent, moved.implied);
  for (const Expr& leaf : lent) {
    if (contains(producer.implied, leaf)) moved.implied.push_back(leaf);
    if (auto mark = producer.marks.extract(leaf)) moved.marks.insert(std::move(mark));
  }
  moved.place = Stage::Place::Root;
  consumer = std::move(moved);

  producer.leaves = sublist(producer.leaves, std::ssize(lent), std::ssize(producer.leaves));
  producer.place = Stage::Place::Attached;
  producer.parent = consumer.op.get();
  producer.within = lent;
  producer.has_lent = true;
}

void Schedule::reverse_compute_at(const Tensor& consumer, const Tensor& producer, const Expr& leaf) {
  lend_loops((*this)[producer], (*this)[producer].position(leaf) + 1, (*this)[consumer]);
}

Tensor Schedule::reverse_compute_inline(const Tensor& consumer) {
  Stage& stage = (*this)[consumer];
  Stage* producer = nullptr;
  for (Stage& other : stages_) {
    if (other.place != Stage::Place::Inline && contains(readers_of(other), &stage)) producer = &other;
  }
  if (producer == nullptr) throw stage.error("it reads no stage into which it could be inlined");
  for (const Stage* side : {&stage, producer}) {
    if (side->formula.reduction)
      throw stage
          .error("it cannot be inlined into {}, as {} is a reduction", quote(producer->op->name),
                 quote(side->op->name))
          .hint("reverse_compute_at moves it into the loops there");
  }
  if (producer->place == Stage::Place::Root) lend_loops(*producer, producer->leaves.size(), stage);
  Tensor inlined = producer->op->outputs()[0];
  compute_inline(inlined);
  reattach(*producer->op, *stage.op);
  return inlined;
}

}  // namespace ferrule::te
