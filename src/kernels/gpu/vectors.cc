#include "arith/rewrite.h"
#include "kernels/gpu/contraction.h"
#include "kernels/gpu/product.h"
#include "kernels/gpu/runs.h"
#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

constexpr int vector_threads = 256, most_vector_rows = 4;

/// How many weights of a column come in one wide load, up to 32 of 4 bits.
int weights_in_a_load(const Product& p) {
  int length = run_length(p.depth, 32);
  auto loads_at = [&](int k) {
    return find_all(p.right.element(Index(p.batch.size(), 0), 0, k), arith::Op::Load);
  };
  for (; length > 1; length /= 2) {
    Exprs last = loads_at(length - 1), first = loads_at(0);
    if (last.empty() || first.empty()) continue;
    if (is_true((last[0]->args[1] - first[0]->args[1] + 1) * byte_size(last[0]->dtype) <= widest_access))
      break;
  }
  return length;
}

/// In the dtype of the sums. A decoded weight is not rounded on the way.
Expr as_term(const Expr& element) {
  DType wide = accumulator_of(element->dtype);
  return element->op == arith::Op::Cast && element->args[0]->dtype == wide ? element->args[0]
                                                                           : cast(wide, element);
}

class VectorWriter {
 public:
  VectorWriter(loop::Builder& b, const Product& p, int rows)
      : b_(b), p_(p), rows_(rows), length_(weights_in_a_load(p)), runs_(p.depth / length_) {
    // Narrow weights are fewer bytes than the row that they meet, so several columns share each load of it.
    int64_t columns = estimate(product(p.batch) * p.right.lines), enough_threads = b.large(1 << 16);
    width_ = length_ * byte_size(p.dtype) * rows > widest_access ? 2 : 1;
    int most = power_of_two_for(runs_->bounds.hi / 2 + 1, 1, vector_threads);
    team_ = {power_of_two_for(enough_threads * width_ / std::max<int64_t>(columns, 1),
                              std::min(warp_size, most), most)};
  }

  void write(const Group& group) {
    int teams = vector_threads / team_.size;
    Exprs grid = concat(p_.batch, {ceil_div(p_.right.lines, teams * width_)});
    b_.blocks(product(grid), vector_threads, [&](const Expr& block) {
      Index at = place_in_grid(b_, block, grid);
      Expr first_column = (at.back() * teams + b_.thread() / team_.size) * width_;
      batch_ = sublist(at, 0, std::ssize(p_.batch));
      columns_ = unrolled(width_, [&](int64_t j) { return clamped(b_, first_column + j, p_.right.lines); });
      sums_ = unrolled(int64_t{rows_} * width_,
                       [&](int64_t) { return b_.local("sum", arith::real(accumulator_of(p_.dtype), 0)); });
      multiply();
      all_reduce(b_, team_, sums_, add_each);
      store_runs(b_, group.out(), map(iota(0, std::ssize(sums_)), [&](int64_t n) {
                   return ResultRun{eq(team_.rank(b_), 0) && first_column + n % width_ < p_.right.lines,
                                    {group.finished(p_.position(batch_, n / width_, columns_[n % width_]),
                                                    cast(p_.result_dtype, sums_[n]))}};
                 }));
    });
  }

 private:
  /// Each thread keeps several loads under way, while there are that many left for all of the team.
  void multiply() {
    int at_once = std::clamp(32 / (length_ * width_), 1, 4);
    Expr whole = runs_ / (at_once * team_.size), done = whole * at_once * team_.size;
    b_.loop("step", whole, [&](const Expr& step) {
      add_runs(
          unrolled(at_once, [&](int64_t n) { return (step * at_once + n) * team_.size + team_.rank(b_); }));
    });
    b_.loop("step", ceil_div(runs_ - done, team_.size), [&](const Expr& step) {
      Expr run = done + step * team_.size + team_.rank(b_);
      b_.when(run < runs_, [&] { add_runs({b_.let_index("run", run, runs_)}); });
    });
  }

  void add_runs(const Exprs& runs) {
    Exprs factors;
    for (const Expr& run : runs) {
      for (int i = 0; i < length_; ++i) {
        for (const Expr& column : columns_)
          factors.push_back(as_term(p_.right.element(batch_, column, run * length_ + i)));
        for (int row = 0; row < rows_; ++row)
          factors.push_back(as_term(p_.left.element(batch_, row, run * length_ + i)));
      }
    }
    factors = compute_together(b_, factors);
    for (auto step = factors.begin(); step != factors.end(); step += width_ + rows_) {
      for (int n = 0; n < rows_ * width_; ++n)
        b_.assign(sums_[n], fma(step[width_ + n / width_], step[n % width_], sums_[n]));
    }
  }

  loop::Builder& b_;
  const Product& p_;
  int rows_, length_, width_ = 1;  ///< A team has `width_` columns.
  Expr runs_;                      ///< In a column.
  loop::Team team_;
  Index batch_;
  Exprs columns_, sums_;
};

}  // namespace

Variants multiply_vectors(const Group& group, const Target& /*target*/) {
  std::optional<Product> p = Product::of(group);
  if (!p || !p->right.lies_along_depth || is_true(p->right.lines < 4)) return {};
  int64_t rows = as_int(p->left.lines).value_or(1);
  if (rows > most_vector_rows || is_true(rows < at_smallest(p->left.lines))) return {};
  return {{"vectors", eq(p->left.lines, rows), [&group, p = *p, rows](loop::Builder& b) {
             VectorWriter(b, p, static_cast<int>(rows)).write(group);
           }}};
}

}  // namespace ferrule::kernels::gpu
