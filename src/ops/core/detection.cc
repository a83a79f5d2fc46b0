#include "ops/core/detection.h"

#include <cmath>

#include "arith/rewrite.h"
#include "te/lower.h"

namespace ferrule::ops {
namespace {

/// The boxes that are still in play, as a heap with the best on top. Of equal scores, the earlier box wins.
class Candidates {
 public:
  struct Entry {
    Expr score, place;
    Expr seen;  ///< How many of the chosen boxes its score accounts for.
  };

  Candidates(loop::Builder& b, DType dtype, const Expr& capacity)
      : b_(b),
        capacity_(capacity),
        arrays_{b.scratch("scores", dtype, capacity), b.scratch("places", DType::I64, capacity),
                b.scratch("seen", DType::I64, capacity)},
        count_(b.local("count", 0)) {}

  Expr has_any() const { return 0 < count_; }
  Entry best() const { return at(0); }

  /// `arrange` must follow the last of these.
  void append(const Entry& entry) const {
    put(count_, entry);
    b_.assign(count_, count_ + 1);
  }
  void arrange() const {
    Expr parents = b_.let_index("parents", count_ / 2, capacity_);
    b_.loop("i", parents, [&](const Expr& i) { sink(parents - 1 - i, at(parents - 1 - i)); });
  }

  /// The best gives way to `changed` if that `stays`, and otherwise to the last.
  void replace_best(const Entry& changed, const Expr& stays) const {
    b_.when(
        stays, [&] { put(0, changed); },
        [&] {
          b_.assign(count_, count_ - 1);
          put(0, at(count_));
        });
    sink(0, at(0));
  }

 private:
  static Expr beats(const Entry& a, const Entry& b) {
    return b.score < a.score || (eq(a.score, b.score) && a.place < b.place);
  }

  Entry at(const Expr& slot) const {
    return {b_.let("score", load(arrays_.score, slot)), b_.let("place", load(arrays_.place, slot)),
            b_.let("seen", load(arrays_.seen, slot))};
  }

  void put(const Expr& slot, const Entry& entry) const {
    for (auto field : {&Entry::score, &Entry::place, &Entry::seen})
      b_.store(arrays_.*field, slot, entry.*field);
  }

  void sink(const Expr& start, const Entry& entry) const {
    Expr slot = b_.local("slot", start), child = b_.local("child", 2 * start + 1);
    b_.repeat_while(child < count_, [&] {
      Expr sibling = b_.let("sibling", min(child + 1, count_ - 1));
      Entry left = at(child), right = at(sibling);
      b_.assign(child, select(beats(right, left), sibling, child));
      Entry better = at(child);
      b_.when(
          beats(better, entry),
          [&] {
            put(slot, better);
            b_.assign(slot, child);
            b_.assign(child, 2 * child + 1);
          },
          [&] { b_.assign(child, count_); });
    });
    put(slot, entry);
  }

  loop::Builder& b_;
  Expr capacity_;
  Entry arrays_;
  Expr count_;
};

/// One list of scores. A box is weighed against the chosen ones only when it comes to the top, so the many
/// that never do cost almost nothing.
class Suppressor {
 public:
  Suppressor(loop::Builder& b, const Tensors& x, const Expr& out, const Index& index)
      : b_(b),
        out_(out),
        list_(b, x, index),
        n_(list_.length),
        lanes_(b.lanes(out->dtype)),
        candidates_(b, out->dtype, n_),
        corners_(b.scratch("corners", out->dtype, 4 * n_)),
        chosen_(b.local("chosen", 0)) {}

  void write() const {
    auto passes = [&](const Expr& k) { return list_.score(k) > list_.least_score; };
    te::strip_mine(b_, n_, lanes_, 1, [&](const Expr& k, const Expr& mask) {
      b_.store(out_, list_.offset(k), list_.dropped, mask);
    });
    b_.loop_where(0, n_, passes, [&](const Expr& k) {
      b_.when(passes(k), [&] { candidates_.append({list_.score(k), k, 0}); });
    });
    candidates_.arrange();
    b_.repeat_while(candidates_.has_any() && chosen_ < list_.limit, [this] { consider_best(); });
  }

 private:
  void consider_best() const {
    Candidates::Entry best = candidates_.best();
    Expr place = b_.let_index("place", best.place, n_);
    NmsBox box = list_.box(b_, place);
    Expr score = weighed(best, box), is_chosen = b_.let("is_chosen", eq(score, best.score));
    candidates_.replace_best({score, place, chosen_}, !is_chosen && score > list_.least_score);
    b_.when(is_chosen, [&] {
      b_.store(out_, list_.offset(place), score);
      Exprs coordinates = concat(box.low, box.high);
      for (int64_t k = 0; k < 4; ++k) b_.store(corners_, k * n_ + chosen_, coordinates[k]);
      b_.assign(chosen_, chosen_ + 1);
    });
  }

  /// Its score, after the choices that it has not yet seen.
  Expr weighed(const Candidates::Entry& entry, const NmsBox& box) const {
    Expr first = b_.let_index("first", entry.seen, n_), count = b_.let_index("count", chosen_ - first, n_);
    Expr zero = like(out_, 0), squares = b_.local("squares", zero, lanes_),
         overlaps = b_.local("overlaps", arith::boolean(false));
    te::strip_mine(b_, count, lanes_, 1, [&](const Expr& j, const Expr& mask) {
      NmsBox earlier(b_,
                     [&](int64_t k) { return if_then_else(mask, load(corners_, k * n_ + first + j), zero); });
      Expr iou = b_.let("iou", box.overlap(earlier));
      b_.assign(squares, fma(iou, iou, squares));
      b_.assign(overlaps, overlaps || any_lane(mask && iou > list_.most_overlap));
    });
    Expr after = list_.weighed(entry.score, reduce_lanes(arith::Op::Add, squares), overlaps);
    return b_.let("score", if_then_else(0 < count, after, entry.score));
  }

  loop::Builder& b_;
  Expr out_;
  NmsList list_;
  Expr n_;
  int lanes_;
  Candidates candidates_;
  Expr corners_;  ///< Of the chosen boxes, as [coordinate, box].
  Expr chosen_;
};

}  // namespace

NmsBox::NmsBox(loop::Builder& b, const std::function<Expr(int64_t)>& coordinate) {
  for (int64_t axis : {0, 1}) {
    low.push_back(b.let("low", min(coordinate(axis), coordinate(axis + 2))));
    high.push_back(b.let("high", max(coordinate(axis), coordinate(axis + 2))));
  }
  area = b.let("area", (high[0] - low[0]) * (high[1] - low[1]));
}

Expr NmsBox::overlap(const NmsBox& other) const {
  auto side = [&](size_t i) { return max(min(high[i], other.high[i]) - max(low[i], other.low[i]), 0); };
  Expr shared = side(0) * side(1);
  return select(area > 0 && other.area > 0, shared / (area + other.area - shared), 0);
}

NmsList::NmsList(loop::Builder& b, const Tensors& x, Index index)
    : boxes(x[0]),
      scores(x[1]),
      index(std::move(index)),
      length(scores.dim(-1)),
      limit(b.let("limit", cast(DType::I64, te::inline_reads(te::reshape(x[2], {})({}))))),
      dropped(arith::real(scores.dtype(), -HUGE_VAL)) {
  auto setting = [&](int64_t i) { return b.let("setting", te::inline_reads(te::reshape(x[3], {3})({i}))); };
  most_overlap = setting(0);
  least_score = setting(1);
  sigma = setting(2);
}

Expr NmsList::score(const Expr& place) const { return te::inline_reads(scores(concat(index, {place}))); }

NmsBox NmsList::box(loop::Builder& b, const Expr& place) const {
  Index at = map(iota(0, std::ssize(index)),
                 [&](int64_t axis) { return boxes.dim(axis) == 1 ? Expr(0) : index[axis]; });
  return {b, [&](int64_t k) { return te::inline_reads(boxes(concat(at, {place, k}))); }};
}

Expr NmsList::offset(const Expr& place) const { return flatten(concat(index, {place}), scores.shape()); }

Expr NmsList::weighed(const Expr& score, const Expr& squares, const Expr& overlaps) const {
  Expr decay = apply(arith::Op::Exp, {like(score, -0.5) / sigma * squares});
  return if_then_else(sigma > 0, score * decay, select(overlaps, dropped, score));
}

TensorInfo Nms::infer(TypeContext& ctx) const {
  const TensorInfo &boxes = ctx[0], &scores = ctx[1];
  ctx.require_dtype(is_float(boxes.dtype) && !is_half(boxes.dtype), 0, "f32 or f64");
  for (size_t i : {1, 3}) ctx.require_dtype(ctx[i].dtype == boxes.dtype, i, to_string(boxes.dtype));
  ctx.require_rank(1, 1);
  if (boxes.rank() != scores.rank() + 1) throw ctx.error("the boxes must have one more axis than the scores");
  for (int64_t i = 0; i < scores.rank(); ++i) {
    bool is_shared = i + 1 < scores.rank() && boxes.dim(i) == 1;
    if (!is_shared) ctx.unify(boxes.dim(i), scores.dim(i), "the numbers of boxes and scores");
  }
  ctx.require(eq(boxes.dim(-1), 4), "a box has 4 coordinates, not {}", boxes.dim(-1));
  ctx.require(eq(ctx[2].count(), 1) && eq(ctx[3].count(), 3), "it takes one limit and three settings");
  return scores;
}

void Nms::emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
  b.parallel(sublist(x[1].shape(), 0, x[1].rank() - 1), product(x[1].shape()) * 20,
             [&](const Index& list) { Suppressor(b, x, out, list).write(); });
}

FERRULE_OP(Nms, 4, 4);

}  // namespace ferrule::ops
