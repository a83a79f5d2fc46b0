#include "loop/long_sum.h"

#include <cmath>

#include "support/lists.h"

namespace ferrule::loop {
namespace {

/// Knuth's two-sum finds exactly what each addition rounds away, and that has a total of its own.
class CompensatedSum {
 public:
  CompensatedSum(Builder& b, DType dtype, int lanes)
      : b_(b),
        total_(b.local("total", arith::real(dtype, 0), lanes)),
        lost_(b.local("lost", like(total_, 0), lanes)) {}

  void add(const Expr& term) {
    Expr sum = b_.let("sum", total_ + term), taken = b_.let("taken", sum - total_);
    b_.assign(lost_, lost_ + ((total_ - (sum - taken)) + (term - taken)));
    b_.assign(total_, sum);
  }

  /// What an infinite total has lost is NaN.
  Expr value() const {
    return b_.let("sum",
                  select(apply(arith::Op::Abs, {lost_}) < like(lost_, HUGE_VAL), total_ + lost_, total_));
  }

 private:
  Builder& b_;
  Expr total_, lost_;
};

}  // namespace

Expr reduce_in_runs(Builder& b, const Expr& reduction, const Exprs& shape, int accumulators,
                    const BoxReduction& reduce_box) {
  // For each accumulator. The end of a run costs a CPU more, as it must bring its lanes together.
  int64_t terms_per_run = b.on_gpu() ? 64 : 256;
  int64_t longest = b.large(terms_per_run) * accumulators, rank = std::ssize(shape);
  auto most_terms_from = [&](int64_t axis) { return product(sublist(shape, axis, rank))->bounds.hi; };
  bool rounds = static_cast<arith::Op>(reduction->value) == arith::Op::Add && is_float(reduction->dtype);
  if (!rounds || most_terms_from(0) <= longest) return reduce_box(Exprs(rank, 0), shape);

  // A run has all of the axes after `cut`, and a piece of that one.
  int64_t cut = rank - 1;
  while (most_terms_from(cut) <= longest) --cut;
  int64_t piece = longest / std::max<int64_t>(most_terms_from(cut + 1), 1);
  CompensatedSum sum(b, reduction->dtype, reduction->lanes);
  b.nest(concat(sublist(shape, 0, cut), {ceil_div(shape[cut], piece)}), [&](Exprs corner) {
    corner[cut] = corner[cut] * piece;
    Expr length = shape[cut] % piece == 0
                      ? Expr(piece)
                      : b.let_index("length", min(shape[cut] - corner[cut], piece), piece + 1);
    corner.resize(rank, 0);
    sum.add(reduce_box(corner, concat(concat(Exprs(cut, 1), {length}), sublist(shape, cut + 1, rank))));
  });
  return sum.value();
}

}  // namespace ferrule::loop
