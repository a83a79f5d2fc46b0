#include "ops/core/detection.h"

#include <cmath>

#include "arith/rewrite.h"

namespace ferrule::ops {
namespace {

struct Box {
  Exprs low, high;
  Expr area;

  Box(loop::Builder& b, const Tensor& boxes, Index at) {
    for (int64_t axis = 0; axis < std::ssize(at); ++axis) {
      if (boxes.dim(axis) == 1) at[axis] = 0;
    }
    auto coordinate = [&](int64_t k) { return te::inline_reads(boxes(concat(at, {k}))); };
    for (int64_t axis : {0, 1}) {
      low.push_back(b.let("low", min(coordinate(axis), coordinate(axis + 2))));
      high.push_back(b.let("high", max(coordinate(axis), coordinate(axis + 2))));
    }
    area = b.let("area", (high[0] - low[0]) * (high[1] - low[1]));
  }

  Expr overlap(const Box& other) const {
    auto side = [&](size_t i) { return max(min(high[i], other.high[i]) - max(low[i], other.low[i]), 0); };
    Expr shared = side(0) * side(1);
    return select(area > 0 && other.area > 0, shared / (area + other.area - shared), 0);
  }
};

}  // namespace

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

/// Each round goes through the boxes that are still in play. It weighs them against the last choice, keeps
/// the survivors in their order, and finds the best of them.
void Nms::emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
  const Exprs& shape = x[1].shape();
  const Expr& n = shape.back();
  Expr places = b.scratch("places", DType::I64, n), scores = b.scratch("scores", out->dtype, n);
  Expr dropped = like(out, -HUGE_VAL);
  b.parallel(sublist(shape, 0, x[1].rank() - 1), product(shape) * 200, [&](const Index& group) {
    auto setting = [&](int64_t i) { return b.let("setting", te::inline_reads(te::reshape(x[3], {3})({i}))); };
    Expr most_overlap = setting(0), least_score = setting(1), sigma = setting(2);
    Expr count = b.local("count", 0), best = b.local("best", 0), best_score = b.local("best_score", dropped);
    auto keep = [&](const Expr& place, const Expr& score) {
      b.when(score > least_score, [&] {
        b.store(places, count, place);
        b.store(scores, count, score);
        b.assign(count, count + 1);
        b.assign(best, select(score > best_score, place, best));
        b.assign(best_score, max(score, best_score));
      });
    };
    b.loop("k", n, [&](const Expr& k) {
      b.store(out, flatten(concat(group, {k}), shape), dropped);
      keep(k, b.let("score", te::inline_reads(x[1](concat(group, {k})))));
    });
    Expr limit = cast(DType::I64, te::inline_reads(te::reshape(x[2], {})({})));
    limit = b.let_index("limit", clamp(limit, 0, n), n + 1);
    b.loop("round", limit, [&](const Expr&) {
      b.when(count > 0, [&] {
        Expr chosen = b.let_index("chosen", best, n), playing = b.let_index("playing", count, n + 1);
        b.store(out, flatten(concat(group, {chosen}), shape), best_score);
        Box winner(b, x[0], concat(group, {chosen}));
        b.assign(count, 0);
        b.assign(best_score, dropped);
        b.loop("k", playing, [&](const Expr& k) {
          Expr place = b.let_index("place", load(places, k), n), score = b.local("score", load(scores, k));
          Expr iou = b.let("iou", winner.overlap(Box(b, x[0], concat(group, {place}))));
          b.when(
              sigma > 0,
              [&] { b.assign(score, score * apply(arith::Op::Exp, {like(out, -0.5) / sigma * iou * iou})); },
              [&] { b.assign(score, select(iou > most_overlap, dropped, score)); });
          b.when(!eq(place, chosen), [&] { keep(place, score); });
        });
      });
    });
  });
}

FERRULE_OP(Nms, 4, 4);

}  // namespace ferrule::ops
