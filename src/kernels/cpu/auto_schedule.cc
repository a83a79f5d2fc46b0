#include "kernels/cpu/auto_schedule.h"

#include <numeric>

#include "arith/rewrite.h"
#include "kernels/axes.h"

namespace ferrule::kernels {
namespace {

using arith::Expr;
using arith::Exprs;
using arith::Op;
using te::Assignment;

/// The size of a last axis so short, as of a pixel or a point, that vectors had better run on across the axis
/// before it. Every read must then lie close by, for a shuffle to pick from. Otherwise it is 1.
int short_run(const Assignment& work) {
  constexpr int64_t longest = 4, fewest_runs = 64;
  if (work.axes.size() < 2 || !find_all(work.value, Op::Reduce).empty()) return 1;
  const Expr &last = work.axes.back(), &before = work.axes[work.axes.size() - 2];
  int64_t size = as_int(last->extent).value_or(INT64_MAX);
  if (size > longest || estimate(before->extent) < fewest_runs) return 1;
  auto is_close = [&](const Expr& read) {
    return std::ranges::all_of(Exprs{last, before}, [&](const Expr& axis) {
      std::optional<arith::Linear> line = linear_in(read->args[1], axis);
      return line && is_const(line->stride) && std::abs(line->stride->value) <= 2 * size;
    });
  };
  auto is_by_position = [&](const Expr& choice) { return !mentions(choice->args[0], before); };
  bool suits = std::ranges::all_of(find_all(work.value, Op::Load), is_close) &&
               std::ranges::all_of(find_all(work.value, Op::If), is_by_position);
  return suits ? static_cast<int>(size) : 1;
}

/// Packing a matrix into panels would visit each of its rows once for each panel, for a few cache lines. This
/// takes a band of rows through all the panels.
Assignment in_bands(const Assignment& work, const Target& target) {
  constexpr int64_t band = 16;
  size_t rank = work.axes.size();
  Exprs reads = find_all(work.value, Op::Load);
  if (rank < 3 || reads.size() != 1 || !find_all(work.value, Op::Reduce).empty()) return work;
  const Expr &panel = work.axes[rank - 3], &row = work.axes[rank - 2], &width = work.axes.back()->extent;
  std::optional<arith::Linear> across = linear_in(reads[0]->args[1], panel),
                               down = linear_in(reads[0]->args[1], row);
  if (!across || !down || across->stride != width || row->extent % band != 0 ||
      estimate(down->stride * row->extent) < target.large(1 << 18))
    return work;
  Expr outer = index_var("band", row->extent / band), inner = arith::index_var("i", band);
  return work.with_axes(rank - 3, 2, {outer, panel, inner}, {panel, outer * band + inner});
}

/// The axes of a few results for each pixel, as from a few filters, that one reduction of an image gives.
Exprs rereading_axes(const Assignment& work) {
  constexpr int64_t few = 8;
  Exprs streams = find_all(work.value, Op::Reduce), axes = work.axes;
  if (axes.size() < 3 || streams.size() != 1) return {};
  streams = find_all(streams[0], Op::Load);
  std::erase_if(streams, [&](const Expr& read) { return !mentions(read, work.axes.back()); });
  std::erase_if(axes, [&](const Expr& axis) {
    return streams.size() != 1 || mentions(streams[0], axis) || !is_true(axis->extent <= few);
  });
  return axes;
}

/// Those results would each go through the whole image. This takes a line of it through all of them.
Assignment with_lines_reused(Assignment work) {
  if (work.axes.empty()) return work;
  std::stable_partition(work.axes.begin(), work.axes.end() - 1,
                        [again = rereading_axes(work)](const Expr& axis) { return !contains(again, axis); });
  return work;
}

/// Better still, short sums can share each load. The lines of many planes often fall in the same few sets of
/// the cache, and so would be gone before the next result.
Expr axis_to_jam(const Assignment& work) {
  constexpr int64_t most_terms = 256;
  Exprs axes = rereading_axes(work);
  if (axes.size() != 1 || !is_const(axes[0]->extent)) return {};
  Expr sum = find_all(work.value, Op::Reduce)[0];
  bool suits = static_cast<Op>(sum->value) == Op::Add && mentions(sum, axes[0]) &&
               std::ranges::all_of(find_all(sum, Op::Load),
                                   [&](const Expr& read) {
                                     return !mentions(read, work.axes.back()) ||
                                            is_contiguous(read->args[1], work.axes.back());
                                   }) &&
               find_all(work.value, Op::If).empty() &&
               is_true(product(extents_of(te::reduction_axes(sum))) <= most_terms);
  return suits ? axes[0] : Expr();
}

/// Roughly the instructions for one element of `e`, leaving out its reductions.
int64_t instruction_count(const Expr& e) {
  int64_t count = 1;
  visit(e, [&](const Expr& part) {
    if (part->op == Op::Reduce || is_index(part)) return false;
    count += part->op >= Op::Exp && part->op <= Op::Expm1 ? 12 : part->args.empty() ? 0 : 1;
    return true;
  });
  return count;
}

Expr total_instructions(const Assignment& work, const Exprs& reductions) {
  Expr total = product(extents_of(work.axes)) * instruction_count(work.value);
  for (const Expr& reduction : reductions) {
    Exprs axes = work.axes;
    std::erase_if(axes, [&](const Expr& axis) { return !mentions(reduction, axis); });
    axes = concat(axes, sublist(reduction->args, 1, std::ssize(reduction->args)));
    total = total + product(extents_of(axes)) * instruction_count(reduction->args[0]);
  }
  return total;
}

/// Whether it is one contiguous load, or a choice among such loads and constants that holds for whole rows.
bool copies_rows(const Expr& value, const Expr& last) {
  if (value->op == Op::If)
    return !mentions(value->args[0], last) && copies_rows(value->args[1], last) &&
           copies_rows(value->args[2], last);
  return !mentions(value, last) || (value->op == Op::Load && is_contiguous(value->args[1], last));
}

int vector_lanes(const Assignment& work, const Target& target) {
  // A narrow number has a lane of 32 bits, unless it is only copied.
  int dense = target.vector_bytes / byte_size(work.value->dtype);
  if (dense > target.lanes(DType::F32) && !work.axes.empty() && work.axes.back()->extent % dense == 0 &&
      is_contiguous(work.offset, work.axes.back()) && work.value->dtype != DType::Bool &&
      find_all(work.value, Op::Reduce).empty() && copies_rows(work.value, work.axes.back()))
    return dense;
  bool has_floats = false;
  visit(work.value,
        [&](const Expr& e) { return !(has_floats = has_floats || accumulator_of(e->dtype) == DType::F32); });
  return target.lanes(has_floats ? DType::F32 : work.value->dtype);
}

/// Takes outer axes until there are surely enough pieces, but none beyond `limit`.
void choose_parallel_axes(const Assignment& work, size_t limit, bool reduces, const Target& target,
                          te::LoopPlan& plan) {
  constexpr int64_t enough = 32;
  int64_t piece_size = round_up(target.large(1024), plan.lanes), pieces = 1;
  size_t& count = plan.parallel_axes;
  for (; count < limit && pieces < enough && work.axes[count] != plan.vector_axis; ++count) {
    pieces *= as_int(work.axes[count]->extent).value_or(1);  // A symbolic size, such as a batch, is often 1.
  }
  // A short row is not worth cutting, nor one of several.
  bool reached_vector_axis = count < limit && pieces < enough;
  if (reached_vector_axis &&
      (reduces || count == 0 || (estimate(work.axes[count]->extent) >= 2 * piece_size && pieces < 8))) {
    plan.chunk = reduces ? int64_t{plan.lanes} * plan.vectors : piece_size;
    ++count;
    return;
  }
  // Finding a piece's place takes a division for each axis, which a few elements would not repay.
  int64_t inner =
      estimate(product(extents_of(sublist(work.axes, static_cast<int64_t>(count), std::ssize(work.axes)))));
  if (!reduces && count > 1 && inner < piece_size / 8) plan.chunk = piece_size / std::max<int64_t>(inner, 1);
}

/// Whether each row is done in a few hundred steps, most of which wait for the one before.
bool has_short_rows(const Assignment& work, size_t outer, const Exprs& reductions, const te::LoopPlan& plan) {
  constexpr int64_t longest_in_vectors = 32, fewest_rows = 32;
  auto is_short = [&](const Expr& reduction) {
    return is_true(product(extents_of(te::reduction_axes(reduction))) <= longest_in_vectors * plan.lanes);
  };
  Exprs rows = sublist(work.axes, 0, static_cast<int64_t>(outer));
  return !rows.empty() && !contains(rows, plan.vector_axis) && estimate(rows.back()->extent) >= fewest_rows &&
         std::ranges::all_of(reductions, is_short);
}

/// Whether the reduction reads along `axis` as well as it can: what differs from one position of that axis to
/// the next lies side by side. So it is with a maximum over the channels of a picture.
bool reads_along(const Expr& reduction, const Expr& axis, int lanes) {
  return !is_true(axis->extent < lanes) &&
         std::ranges::all_of(find_all(reduction, Op::Load), [&](const Expr& read) {
           return !mentions(read, axis) || is_contiguous(read->args[1], axis);
         });
}

}  // namespace

void lower_scheduled(loop::Builder& b, Assignment work, const Target& target, Threading threading) {
  work.value = merge_reduced_axes(work.value);
  Expr jammed = axis_to_jam(work);
  if (jammed.defined()) std::erase(work.axes, jammed);
  work = in_bands(with_plain_axes(with_lines_reused(work)), target);
  int run = short_run(work);
  if (run > 1) work = with_last_axes_merged(work);
  Exprs reductions = find_all(work.value, Op::Reduce);

  te::LoopPlan plan{.lanes = vector_lanes(work, target)};
  // Several vectors at a time hide an accumulator's latency, and the loop's overhead when the body is short.
  int64_t body = instruction_count(work.value);
  plan.vectors = !reductions.empty() && body < 24 ? 4 : body < 24 ? 2 : 1;
  if (run > 1) plan = {.lanes = std::lcm(plan.lanes, run)};

  // The last axis is the contiguous one. It gives way only to a reduction that has a contiguous axis of its
  // own.
  Expr vector_axis = plan.vector_axis = work.axes.empty() ? Expr() : work.axes.back();
  auto feeds_reduction = [&](const Expr& axis) {
    return std::ranges::any_of(reductions, [&](const Expr& reduction) { return mentions(reduction, axis); });
  };
  for (const Expr& reduction : reductions) {
    if (plan.vector_axis.defined() && mentions(reduction, plan.vector_axis) &&
        te::reduces_along_lanes(reduction, plan.lanes) &&
        !reads_along(reduction, plan.vector_axis, plan.lanes)) {
      plan.vector_axis = {};
    }
  }
  // Going down the columns of a wide matrix, each visit to a row should take enough for the prefetcher.
  int widest = target.vector_registers / 2;
  if (plan.vectors == 4 && plan.vector_axis.defined() && feeds_reduction(plan.vector_axis) &&
      is_true(plan.vector_axis->extent >= 8 * widest * plan.lanes) && reductions.size() == 1 &&
      reads_along(reductions[0], plan.vector_axis, plan.lanes) &&
      estimate(reductions[0]->args[1]->extent) >= 128 && instruction_count(reductions[0]->args[0]) < 8) {
    plan.vectors = widest;
  }
  // The axes that reductions depend on go outside, so that each is computed once.
  size_t outer = std::ranges::stable_partition(work.axes, feeds_reduction).begin() - work.axes.begin();

  if (jammed.defined()) {
    work.axes.push_back(plan.jammed_axis = jammed);
    plan.vector_axis = vector_axis;
    plan.vectors = std::clamp(widest / static_cast<int>(jammed->extent->value), 1, 4);
  }

  if (threading == Threading::Parallel) {
    plan.cycles = total_instructions(work, reductions) / plan.lanes;
    if (has_short_rows(work, outer, reductions, plan)) {
      plan.parallel_axes = outer;
      plan.chunk = 8;
    } else {
      choose_parallel_axes(work, reductions.empty() ? work.axes.size() : outer, !reductions.empty(), target,
                           plan);
    }
  }
  te::lower(b, work, plan);
}

}  // namespace ferrule::kernels
