#include "kernels/gpu/rows.h"

#include <bit>

#include "arith/rewrite.h"
#include "loop/long_sum.h"
#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

using arith::Expr;
using arith::Exprs;
using arith::Op;

constexpr int row_block_threads = 256;

Exprs extents_of(const Exprs& axes) {
  return map(axes, [](const Expr& axis) { return axis->extent; });
}

int power_of_two_for(int64_t wanted, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(wanted, 1, most)));
}

/// Neighbouring threads should read neighbouring elements: along the reduction if that is contiguous, and
/// otherwise across the rows.
loop::Team choose_team(const Exprs& reductions, const Expr& rows, const Expr& row_length) {
  constexpr int64_t enough_threads = 1 << 15, terms_per_thread = 8, warp = 32;
  int64_t length = estimate(row_length);
  bool is_contiguous = false;
  for (const Expr& reduction : reductions) {
    length = std::max(length, estimate(product(extents_of(te::reduction_axes(reduction)))));
    is_contiguous = is_contiguous || te::reduces_along_lanes(reduction, terms_per_thread);
  }
  if (is_contiguous)
    return {
        power_of_two_for(std::max(length / terms_per_thread, std::min(length / 2, warp)), row_block_threads)};
  if (length <= 64 || (is_const(rows) && rows->value >= enough_threads)) return {};
  int across = power_of_two_for(estimate(rows), estimate(rows) < 4096 ? warp / 4 : warp);
  return {power_of_two_for(length / terms_per_thread, row_block_threads / across), across};
}

/// How many of the positions in `axes` fall to each member of a team.
Expr steps_of(loop::Team team, const Exprs& axes) { return ceil_div(product(extents_of(axes)), team.size); }

/// Visits this member's positions, for `steps` of them from the `first`.
void for_each_share(loop::Builder& b, loop::Team team, const Exprs& axes, const Expr& first,
                    const Expr& steps, const std::function<void(const arith::Substitution&)>& body) {
  Exprs extents = extents_of(axes);
  Expr count = product(extents);
  b.loop("step", steps, [&](const Expr& step) {
    Expr position = (first + step) * team.size + team.rank(b);
    b.when(position < count,
           [&] { body(pair_up(axes, unflatten(b.let_index("k", position, count), extents))); });
  });
}

Expr reduce_together(loop::Builder& b, loop::Team team, const Expr& reduction) {
  auto op = static_cast<Op>(reduction->value);
  Exprs axes = te::reduction_axes(reduction);
  auto reduce_steps = [&](const Exprs& first, const Exprs& steps) {
    Expr own = b.local("own", identity_of(op, reduction->dtype));
    for_each_share(b, team, axes, first[0], steps[0], [&](const arith::Substitution& at) {
      b.assign(own, apply(op, {own, te::compute_reductions(b, substitute(reduction->args[0], at))}));
    });
    return own;
  };
  Expr total = b.local("total", reduce_in_runs(b, reduction, {steps_of(team, axes)}, 1, reduce_steps));
  all_reduce(b, team, {total},
             [op](const Exprs& left, const Exprs& right) { return Exprs{apply(op, {left[0], right[0]})}; });
  return total;
}

}  // namespace

void lower_by_rows(loop::Builder& b, te::Assignment work) {
  Exprs reductions = find_all(work.value, Op::Reduce);
  auto names_row = [&](const Expr& axis) {
    return reductions.empty() ||
           std::ranges::any_of(reductions, [&](const Expr& reduction) { return mentions(reduction, axis); });
  };
  int64_t outer = std::ranges::stable_partition(work.axes, names_row).begin() - work.axes.begin();
  Exprs shape = extents_of(sublist(work.axes, 0, outer)),
        within = sublist(work.axes, outer, std::ssize(work.axes));
  Expr rows = product(shape);

  loop::Team team = choose_team(reductions, rows, product(extents_of(within)));
  if (team.size == 1)
    return b.parallel(shape, 0, [&](const Exprs& row) { te::lower(b, work.with_axes(0, outer, {}, row)); });

  int teams = std::max(power_of_two_for(rows->bounds.hi, row_block_threads / team.size), team.stride);
  b.blocks(ceil_div(rows, teams), teams * team.size, [&](const Expr& block) {
    Expr row =
        block * teams + b.thread() / (team.stride * team.size) * team.stride + b.thread() % team.stride;
    // A team past the end repeats the last row, since all threads must meet at the barriers.
    Expr safe_row = b.let_index("row", min(row, rows - 1), rows);
    te::Assignment own = work.with_axes(0, outer, {}, unflatten(safe_row, shape));
    while (std::optional<Expr> reduction = te::next_reduction(own.value, within))
      own.value = substitute(own.value, *reduction, reduce_together(b, team, *reduction));
    b.when(row < rows, [&] {
      for_each_share(b, team, within, 0, steps_of(team, within), [&](const arith::Substitution& at) {
        b.store(own.buffer, substitute(own.offset, at), substitute(own.value, at));
      });
    });
  });
}

}  // namespace ferrule::kernels::gpu
