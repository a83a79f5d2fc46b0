#include "kernels/gpu/nms.h"

#include "arith/rewrite.h"
#include "kernels/gpu/block.h"
#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

using arith::Expr;
using arith::Exprs;

constexpr int64_t suppressing_threads = 512;

/// Each thread owns some of the boxes, and keeps a list of those that are still in play. In each round the
/// block agrees on the best, and each thread weighs its own against that one. Only its owner ever writes a
/// box's result, so the threads share nothing but their vote.
class BlockSuppressor {
 public:
  BlockSuppressor(loop::Builder& b, const te::Tensors& x, const Expr& out, const Exprs& index)
      : b_(b),
        out_(out),
        list_(b, x, index),
        capacity_(ceil_div(list_.length, b.threads())),
        places_(b.scratch("places", DType::I64, capacity_)),
        squares_(b.scratch("squares", out->dtype, capacity_)),
        held_(b.local("held", 0)),
        best_{b.local("priority", list_.dropped), b.local("place", list_.length)},
        best_score_(b.local("score", list_.dropped)) {}

  void write() const {
    take_turns(b_, list_.length, [&](const Expr& place) {
      b_.store(out_, list_.offset(place), list_.dropped);
      keep_if_passing(place, b_.let("score", list_.score(place)), like(out_, 0));
    });
    Expr left = b_.local("left", list_.limit);
    b_.repeat_while(0 < left, [&] {
      Exprs winner = map(best_, [&](const Expr& own) { return b_.local("winner", own); });
      all_reduce(b_, {b_.threads()}, winner, better_of);
      b_.assign(left, select(winner[1] < list_.length, left - 1, 0));
      b_.when(winner[1] < list_.length, [&] {
        Expr place = b_.let_index("place", winner[1], list_.length);
        b_.store(out_, list_.offset(place), best_score_, eq(best_[1], place));
        b_.when(0 < left, [&] { weigh_against(place); });
      });
    });
  }

 private:
  /// Of two pairs of a priority and a place.
  static Expr beats(const Exprs& a, const Exprs& b) { return b[0] < a[0] || (eq(a[0], b[0]) && a[1] < b[1]); }
  static Exprs better_of(const Exprs& a, const Exprs& b) {
    return {select(beats(a, b), a[0], b[0]), select(beats(a, b), a[1], b[1])};
  }

  void keep_if_passing(const Expr& place, const Expr& score, const Expr& squares) const {
    b_.when(score > list_.least_score, [&] {
      b_.store(places_, held_, place);
      b_.store(squares_, held_, squares);
      b_.assign(held_, held_ + 1);
      // Decay raises a negative score, but does not move its box up the queue.
      Exprs own = {b_.let("priority", min(score, list_.score(place))), place};
      b_.when(beats(own, best_), [&] { set_best(own, score); });
    });
  }

  void set_best(const Exprs& best, const Expr& score) const {
    for (size_t i = 0; i < best.size(); ++i) b_.assign(best_[i], best[i]);
    b_.assign(best_score_, score);
  }

  /// Writes the thread's list again, over itself.
  void weigh_against(const Expr& chosen) const {
    ops::NmsBox winner = list_.box(b_, chosen);
    Expr count = b_.let_index("count", held_, capacity_ + 1);
    b_.assign(held_, 0);
    set_best({list_.dropped, list_.length}, list_.dropped);
    b_.loop("i", count, [&](const Expr& i) {
      Expr place = b_.let_index("place", load(places_, i), list_.length);
      Expr iou = b_.let("iou", list_.box(b_, place).overlap(winner)),
           squares = b_.let("squares", fma(iou, iou, load(squares_, i)));
      Expr score = list_.weighed(list_.score(place), squares, iou > list_.most_overlap);
      keep_if_passing(place, b_.let("score", select(eq(place, chosen), list_.dropped, score)), squares);
    });
  }

  loop::Builder& b_;
  Expr out_;
  ops::NmsList list_;
  Expr capacity_, places_;
  Expr squares_;  ///< For each box in play, the sum of the squares of its overlaps with the chosen ones.
  Expr held_;
  Exprs best_;  ///< The priority and the place of the best in this thread's list.
  Expr best_score_;
};

}  // namespace

void NmsByBlocks::emit(loop::Builder& b, const te::Tensors& x, const Expr& out) const {
  Exprs lists = sublist(x[1].shape(), 0, x[1].rank() - 1);
  for_each_block(b, product(lists), power_of_two_above(x[1].dim(-1), suppressing_threads),
                 [&](const Expr& block) { BlockSuppressor(b, x, out, unflatten(block, lists)).write(); });
}

FERRULE_OP(NmsByBlocks, 4, 4);

}  // namespace ferrule::kernels::gpu
