#include "kernels/cpu/left_rows.h"

#include "arith/rewrite.h"
#include "kernels/cpu/auto_schedule.h"
#include "kernels/cpu/matrix_tile.h"
#include "kernels/cpu/turn.h"

namespace ferrule::kernels {

LeftRows::LeftRows(loop::Builder& b, const Contraction& contraction, const Expr& most_rows,
                   const Target& target)
    : b_(b), c_(contraction), target_(target), stride_(product(c_.depth)) {
  if (c_.centre.defined()) {
    staged_ = split_.emplace(b, most_rows, c_.depth, c_.centre, target).bytes();
    return;
  }
  Index batch = map(c_.batch, [](const Expr& size) { return index_var("b", size); });
  Index k = map(c_.depth, [](const Expr& size) { return index_var("k", size); });
  Expr row = index_var("row", c_.rows), element = te::inline_reads(c_.left(batch, row, k));
  std::optional<arith::Linear> line =
      element->op == arith::Op::Load ? linear_in(element->args[1], k.back()) : std::nullopt;
  if (c_.terms.by_matrices) {
    // An odd number of lines spreads the rows over the sets of the cache.
    int64_t in_a_line = cache_line / byte_size(element->dtype);
    stride_ = (ceil_div(padded_depth(), in_a_line) / 2 * 2 + 1) * in_a_line;
    staged_ = b.scratch("left", element->dtype, (most_rows + MatrixTile::most_rows) * stride_);
  } else if (!line || (line->stride != 1 && c_.depth.back() != 1) ||
             !find_all(element, arith::Op::Checked).empty()) {
    staged_ = b.scratch("left", element->dtype, most_rows * stride_);
  }

  int64_t lanes = target.lanes(c_.terms.sum_of(c_.panels.dtype()));
  auto is_crosswise = [&](const Expr& read) {
    std::optional<arith::Linear> step = linear_in(read->args[1], k.back());
    return step && estimate(step->stride) >= lanes && mentions(read, row);
  };
  is_turned_ = is_staged() && k.size() == 1 && find_all(element, arith::Op::Reduce).empty() &&
               estimate(c_.rows) >= lanes &&
               std::ranges::any_of(find_all(element, arith::Op::Load), is_crosswise);
}

void LeftRows::stage(const RowBlock& block) const {
  auto element = [&](const Expr& row, const Index& k) { return c_.left(block.batch, block.first + row, k); };
  if (split_) {
    return split_->fill(block.count,
                        [&](const Expr& row, const Index& k) { return te::inline_reads(element(row, k)); });
  }
  Expr depth = product(c_.depth);
  if (c_.terms.by_matrices && is_float(staged_->dtype) && depth != padded_depth()) {
    // What meets the zeros at the end of a panel must not be a NaN.
    b_.nest({block.count, padded_depth() - depth}, [&](const Index& i) {
      b_.store(staged_, i[0] * stride_ + depth + i[1], arith::integer(staged_->dtype, 0));
    });
  }
  if (is_turned_) {
    Turn turn{staged_->dtype, depth, block.count, depth};
    turn.read = [&](const Expr& k, const Expr& row) { return te::inline_reads(element(row, {k})); };
    turn.write = [&](const Expr& k, const Expr& row, const Expr& elements, const Expr& mask) {
      b_.store(staged_, row * stride_ + k, elements, mask);
    };
    return turn.emit(b_);
  }
  te::Tensor rows = te::compute(concat({block.count}, c_.depth),
                                [&](const Index& i) { return element(i[0], sublist(i, 1, std::ssize(i))); });
  te::Assignment copy = te::Assignment::of(rows, staged_);
  if (const Expr& row = rows.definition().axes[0]; contains(copy.axes, row))
    copy.offset = copy.offset + row * (stride_ - depth);
  lower_scheduled(b_, copy, target_, Threading::Serial);
}

Expr LeftRows::load(const RowBlock& block, const Expr& row, Index step) const {
  step.back() = step.back() * c_.terms.interleave;
  if (!is_staged()) return te::inline_reads(c_.left(block.batch, row, step));
  return arith::load(staged_, (row - block.first) * stride_ + flatten(step, c_.depth));
}

}  // namespace ferrule::kernels
