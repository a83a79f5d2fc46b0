#include "kernels/cpu/split_rows.h"

#include "arith/rewrite.h"
#include "kernels/cpu/tile.h"

namespace ferrule::kernels {
namespace {

constexpr int64_t bytes_in_a_step = 4, kept_bits = 2;
/// Times 255, it fits 16 bits.
constexpr int64_t safe_pair = 128;

Expr word(int64_t value) { return arith::integer(DType::I32, value); }

}  // namespace

SplitRows::SplitRows(loop::Builder& b, const Expr& most_rows, Exprs depth, Expr centre, const Target& target)
    : b_(b),
      depth_(std::move(depth)),
      centre_(std::move(centre)),
      most_rests_(most_rows * product(depth_) / bytes_in_a_step),
      vector_bytes_(target.vector_bytes),
      bytes_(b.scratch("left", DType::I8, most_rows * product(depth_))),
      offsets_(b.scratch("offsets", DType::I32, most_rows)),
      starts_(b.scratch("starts", DType::I64, most_rows + 1)),
      steps_(b.scratch("steps", DType::I32, most_rests_)),
      rests_(b.scratch("rests", DType::I8, most_rows * product(depth_))) {}

void SplitRows::fill(const Expr& rows, const std::function<Expr(const Expr&, const Index&)>& element) const {
  int64_t run = depth_.back()->value, tail = run % vector_bytes_;
  Expr rests = b_.local("rests", 0);
  b_.store(starts_, 0, rests);
  b_.loop("row", rows, [&](const Expr& row) {
    Tally tally{rests, b_.local("total", word(0))};
    Expr totals = b_.local("totals", word(0), static_cast<int>(vector_bytes_ / bytes_in_a_step));
    b_.nest(sublist(depth_, 0, std::ssize(depth_) - 1), [&](const Index& outer) {
      auto take = [&](const Expr& first, int64_t count) {
        Expr elements = element(row, concat(outer, {first + arith::lane_index(static_cast<int>(count))}));
        return store_distances(row, flatten(concat(outer, {first}), depth_),
                               b_.local("elements", elements, static_cast<int>(count)), tally);
      };
      b_.loop("k", run / vector_bytes_,
              [&](const Expr& k) { b_.assign(totals, totals + take(k * vector_bytes_, vector_bytes_)); });
      if (tail > 0)
        b_.assign(tally.total, tally.total + reduce_lanes(arith::Op::Add, take(run - tail, tail)));
    });
    Expr biases = cast(DType::I32, product(depth_) / 2 * safe_pair);
    b_.store(offsets_, row, (biases - tally.total - reduce_lanes(arith::Op::Add, totals)) * lift);
    b_.store(starts_, row + 1, rests);
  });
}

Expr SplitRows::store_distances(const Expr& row, const Expr& k, const Expr& elements,
                                const Tally& tally) const {
  DType dtype = elements->dtype;
  int steps = elements->lanes / static_cast<int>(bytes_in_a_step);
  Expr at = row * product(depth_) + k;
  b_.store(bytes_, at + arith::lane_index(elements->lanes), cast(DType::I8, elements - cast(dtype, centre_)));

  int64_t lowest = is_signed(dtype) ? INT8_MIN : 0;
  Expr wraps = !eq(elements, clamp(elements, cast(dtype, max(centre_ + INT8_MIN, lowest)),
                                   cast(dtype, min(centre_ + INT8_MAX, lowest + UINT8_MAX))));
  // With this bias, the sum of a safe pair has no upper byte.
  Expr pairs = b_.let(
      "pairs", dot({DType::U8, DType::I8, DType::I16}, word(0x01010101),
                   load(bytes_, at + arith::lane_index(steps) * bytes_in_a_step), word(safe_pair * 0x10001)));
  b_.when(any_lane(wraps) || any_lane(!eq(pairs && word(0xFF00FF00), 0)), [&] {
    b_.loop("step", steps,
            [&](const Expr& step) { split_if_unsafe(row, k + step * bytes_in_a_step, dtype, tally); });
  });
  return dot({DType::I16, DType::I16}, pairs, word(0x10001), word(0));
}

void SplitRows::split_if_unsafe(const Expr& row, const Expr& k, DType dtype, const Tally& tally) const {
  Expr lane = arith::lane_index(bytes_in_a_step);
  Expr at = row * product(depth_) + k + lane, stored = b_.let("stored", load(bytes_, at));
  Expr distances =
      b_.let("distances", cast(DType::I32, cast(dtype, stored) + cast(dtype, centre_)) - centre_);
  Expr lost = distances - cast(DType::I32, stored),
       pairs = distances + shuffle(distances, distances, lane + 1 - lane % 2 * 2);
  b_.when(any_lane(!eq(lost, 0) || safe_pair < apply(arith::Op::Abs, {pairs})), [&] {
    b_.store(bytes_, at, stored && (1 << kept_bits) - 1);
    Expr next = b_.let_index("next", tally.rests, most_rests_);
    b_.store(rests_, next * bytes_in_a_step + lane,
             cast(DType::I8, apply(arith::Op::Shr, {distances, kept_bits})));
    b_.store(steps_, next, cast(DType::I32, k / bytes_in_a_step));
    b_.assign(tally.rests, tally.rests + 1);
    b_.assign(tally.total, tally.total + reduce_lanes(arith::Op::Add, lost));
  });
}

void SplitRows::add_rests(const Expr& first, const Expr& count, const std::function<Exprs(const Expr&)>& sums,
                          const std::function<Exprs(const Expr&)>& weights) const {
  Expr steps = product(depth_) / bytes_in_a_step;
  b_.when(load(starts_, first) < load(starts_, first + count), [&] {
    b_.loop("r", count, [&](const Expr& r) {
      Exprs stored = sums(first + r);
      Exprs totals = map(stored, [&](const Expr& sum) { return b_.local("sum", sum, sum->lanes); });
      Expr start = b_.let("start", load(starts_, first + r));
      b_.loop("rest", b_.let_index("rests", load(starts_, first + r + 1) - start, steps + 1),
              [&](const Expr& n) {
                Exprs words = weights(b_.let_index("step", cast(DType::I64, load(steps_, start + n)), steps));
                Expr rest = load(rests_, (start + n) * bytes_in_a_step);
                for (size_t v = 0; v < totals.size(); ++v)
                  b_.assign(totals[v], dot_in_pairs(words[v], rest, 1 << kept_bits, totals[v]));
              });
      for (size_t v = 0; v < totals.size(); ++v) b_.store(stored[v]->args[0], stored[v]->args[1], totals[v]);
    });
  });
}

}  // namespace ferrule::kernels
