#include "kernels/gpu/rows.h"

#include "arith/rewrite.h"
#include "kernels/axes.h"
#include "kernels/gpu/runs.h"
#include "loop/long_sum.h"
#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

using arith::Op;

constexpr int row_block_threads = 256;
/// A thread with no more terms than this loads them all at once, and each pass over the row finds them in
/// registers.
constexpr int64_t most_held_terms = 32;

/// Neighbouring threads should read neighbouring elements: along the reduction if that is contiguous, and
/// otherwise across the rows.
loop::Team choose_team(const Exprs& reductions, const Expr& rows, const Expr& row_length) {
  constexpr int64_t enough_threads = 1 << 15, few_terms = 8;
  int64_t length = estimate(row_length);
  bool is_contiguous = false;
  for (const Expr& reduction : reductions) {
    length = std::max(length, estimate(product(extents_of(te::reduction_axes(reduction)))));
    is_contiguous = is_contiguous || te::reduces_along_lanes(reduction, few_terms);
  }
  if (is_contiguous) {
    // Many rows are better served by small teams, which meet less often.
    int64_t terms =
        is_const(row_length) && estimate(rows) * warp_size >= enough_threads ? most_held_terms : few_terms;
    return {power_of_two_for(ceil_div(length, terms), std::clamp<int64_t>(length / 4, 2, warp_size),
                             row_block_threads)};
  }
  if (length <= 64 || (is_const(rows) && rows->value >= enough_threads)) return {};
  int across = power_of_two_for(estimate(rows), 1, estimate(rows) < 4096 ? warp_size / 4 : warp_size);
  return {power_of_two_for(length / few_terms, 1, row_block_threads / across), across};
}

/// The positions along some axes, dealt out in runs to the members of a team.
class Deal {
 public:
  struct Run {
    Expr is_inside;
    std::vector<arith::Substitution> positions;
  };

  Deal(loop::Builder& b, loop::Team team, Exprs axes, int longest)
      : b_(b),
        team_(team),
        axes_(std::move(axes)),
        extents_(extents_of(axes_)),
        longest_(longest),
        length_(axes_.empty() ? 1 : run_length(extents_.back(), longest)),
        runs_(product(extents_) / length_) {}

  /// How many runs fall to each member.
  Expr steps() const { return ceil_div(runs_, team_.size); }

  /// Visits this member's runs, for `steps` of them from the `first`.
  void for_each(const Expr& first, const Expr& steps,
                const std::function<void(const std::vector<Run>&)>& body) {
    if (longest_ > 1 && is_const(steps) && steps->value * std::max(length_, 4) <= most_held_terms)
      return body(map(iota(0, steps->value), [&](int64_t step) { return run_at(first + step); }));
    b_.loop("step", steps, [&](const Expr& step) { body({run_at(first + step)}); });
  }

 private:
  Run run_at(const Expr& step) {
    Expr number = step * team_.size + team_.rank(b_), start = clamped(b_, number, runs_) * length_;
    return {number < runs_,
            map(iota(0, length_), [&](int64_t i) { return pair_up(axes_, unflatten(start + i, extents_)); })};
  }

  loop::Builder& b_;
  loop::Team team_;
  Exprs axes_, extents_;
  int longest_, length_;
  Expr runs_;
};

Expr reduce_together(loop::Builder& b, loop::Team team, const Expr& reduction, int longest) {
  auto op = static_cast<Op>(reduction->value);
  Deal deal(b, team, te::reduction_axes(reduction), longest);
  auto reduce_steps = [&](const Exprs& first, const Exprs& steps) {
    Expr own = b.local("own", identity_of(op, reduction->dtype));
    deal.for_each(first[0], steps[0], [&](const std::vector<Deal::Run>& runs) {
      for (const Deal::Run& run : runs) {
        Exprs terms = compute_together(b, map(run.positions, [&](const arith::Substitution& at) {
                                         return substitute(reduction->args[0], at);
                                       }));
        Expr part = std::accumulate(terms.begin() + 1, terms.end(), terms[0],
                                    [&](const Expr& x, const Expr& y) { return apply(op, {x, y}); });
        b.assign(own, select(run.is_inside, apply(op, {own, part}), own));
      }
    });
    return own;
  };
  Expr total = b.local("total", reduce_in_runs(b, reduction, {deal.steps()}, 1, reduce_steps));
  all_reduce(b, team, {total},
             [op](const Exprs& left, const Exprs& right) { return Exprs{apply(op, {left[0], right[0]})}; });
  return total;
}

/// As many as one access holds of the narrowest tensor that moves. Small work gains nothing by the longer
/// code.
int longest_run_for(const loop::Builder& b, const te::Assignment& work) {
  Exprs reductions = find_all(work.value, Op::Reduce), axes = work.axes;
  if (!reductions.empty()) axes = concat(axes, te::reduction_axes(reductions[0]));
  if (estimate(product(extents_of(axes))) < b.large(1024)) return 1;
  int longest = run_length(0, work.buffer->dtype);
  for (const Expr& read : find_all(work.value, Op::Load)) {
    if (is_contiguous(read->args[1], axes.back())) longest = std::max(longest, run_length(0, read->dtype));
  }
  return longest;
}

/// A thread for each run of the result. Its reductions are written out, so that neighbours share their loads.
/// Returns false if some are too long for that.
bool lower_by_runs(loop::Builder& b, te::Assignment work, int longest) {
  constexpr int64_t most_taps = 25;
  if (work.axes.empty() || find_all(work.value, Op::Reduce).size() > 1) return false;
  Exprs shape = extents_of(work.axes);
  int length = run_length(shape.back(), longest);
  if (length == 1) return false;
  work.value = te::unroll_reductions(work.value, most_taps);
  if (!find_all(work.value, Op::Reduce).empty()) return false;
  shape.back() = shape.back() / length;
  b.parallel(shape, 0, [&](const Exprs& index) {
    ResultRun run{arith::boolean(true), map(iota(0, length), [&](int64_t i) {
                    te::Assignment own =
                        work.with_axes(0, index.size(), {},
                                       with_entry(index, std::ssize(index) - 1, index.back() * length + i));
                    return Group::Finished{own.offset, own.value};
                  })};
    store_runs(b, work.buffer, {run});
  });
  return true;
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
  int longest = team.stride == 1 ? longest_run_for(b, work) : 1;
  if (team.size == 1) {
    if (within.empty() && lower_by_runs(b, work, longest)) return;
    return b.parallel(shape, 0, [&](const Exprs& row) { te::lower(b, work.with_axes(0, outer, {}, row)); });
  }

  int teams = std::max(power_of_two_for(rows->bounds.hi, 1, row_block_threads / team.size), team.stride);
  b.blocks(ceil_div(rows, teams), teams * team.size, [&](const Expr& block) {
    Expr row =
        block * teams + b.thread() / (team.stride * team.size) * team.stride + b.thread() % team.stride;
    // A team past the end repeats the last row, since all threads must meet at the barriers.
    te::Assignment own = work.with_axes(0, outer, {}, unflatten(clamped(b, row, rows), shape));
    while (std::optional<Expr> reduction = te::next_reduction(own.value, within))
      own.value = substitute(own.value, *reduction, reduce_together(b, team, *reduction, longest));
    Deal deal(b, team, within, longest);
    deal.for_each(0, deal.steps(), [&](const std::vector<Deal::Run>& runs) {
      store_runs(b, own.buffer, map(runs, [&](const Deal::Run& run) {
                   return ResultRun{row < rows && run.is_inside, map(
                                                                     run.positions,
                                                                     [&](const arith::Substitution& at) {
                                                                       return Group::Finished{
                                                                           substitute(own.offset, at),
                                                                           substitute(own.value, at)};
                                                                     })};
                 }));
    });
  });
}

}  // namespace ferrule::kernels::gpu
