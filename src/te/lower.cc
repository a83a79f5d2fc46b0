#include "te/lower.h"

#include <map>
#include <set>

#include "arith/rewrite.h"
#include "loop/long_sum.h"

namespace ferrule::te {
namespace {

using arith::Op;

bool mentions_any(const Expr& e, const Exprs& vars) {
  return std::ranges::any_of(vars, [&](const Expr& var) { return mentions(e, var); });
}

/// Whether `e` mentions one of `vars` that no reduction inside it binds.
bool uses_freely(const Expr& e, Exprs vars) {
  for (const Expr& reduction : find_all(e, Op::Reduce)) {
    for (const Expr& axis : reduction_axes(reduction)) std::erase(vars, axis);
  }
  return mentions_any(e, vars);
}

bool is_costly(Op op) { return op >= Op::Exp && op <= Op::Expm1; }

/// The constant positions along `axis` at which a condition in `value` flips, as in a pad or a concat.
std::set<int64_t> find_cuts(const Expr& value, const Expr& axis) {
  std::set<int64_t> cuts;
  for (const Expr& condition : find_all(value, Op::Le)) {
    if (!is_index(condition->args[0]) || !is_index(condition->args[1])) continue;
    std::optional<arith::Linear> slack = linear_in(condition->args[1] - condition->args[0], axis);
    if (!slack || !is_const(slack->base) || !is_const(slack->stride) || slack->stride == 0) continue;
    const auto& [base, stride] = *slack;
    int64_t cut = (stride->value > 0 ? ceil_div(-base, stride) : base / -stride + 1)->value;
    if (cut > 0 && is_true(cut <= axis->extent)) cuts.insert(cut);
  }
  return cuts;
}

/// The passes before and after a costly one over a long row only wait for memory. So it fetches for them: the
/// row of the result, which `destination` loads, and the row after each of its own.
Exprs wanted_next(const Expr& reduction, const Expr& destination) {
  constexpr int64_t long_row = 1024;
  const Expr& axis = reduction->args.back();
  if (is_true(axis->extent < long_row)) return {};
  Exprs wanted = map(find_all(reduction->args[0], Op::Load),
                     [&](const Expr& read) { return load(read->args[0], read->args[1] + axis->extent); });
  wanted.push_back(destination);
  std::erase_if(wanted, [&](const Expr& read) {
    return !is_contiguous(read->args[1], axis) || !is_harmless(read->args[1]);
  });
  return wanted;
}

class Lowering {
 public:
  Lowering(loop::Builder& builder, const LoopPlan& plan) : b_(builder), plan_(plan) {}

  void lower(const Assignment& assignment) {
    if (plan_.parallel_axes == 0) return emit_nest(assignment, arith::boolean(true));
    Exprs axes = sublist(assignment.axes, 0, static_cast<int64_t>(plan_.parallel_axes));
    bool chunked = plan_.chunk > 0;
    Exprs shape = map(axes, [](const Expr& axis) { return axis->extent; });
    if (chunked) shape.back() = ceil_div(shape.back(), plan_.chunk);

    b_.parallel(shape, plan_.cycles, [&](const Exprs& index) {
      if (!chunked) return emit_nest(assignment.with_axes(0, axes.size(), {}, index), arith::boolean(true));
      const Expr& piece = index.back();
      Expr extent = axes.back()->extent, start = piece * plan_.chunk;
      auto emit_at = [&](const Expr& position, const Expr& mask) {
        emit_nest(
            assignment.with_axes(0, axes.size(), {}, with_entry(index, std::ssize(index) - 1, position)),
            mask);
      };
      if (axes.back() != plan_.vector_axis) {
        Expr row = index_var("row", extent);
        return emit_rows(
            assignment.with_axes(0, axes.size(), {}, with_entry(index, std::ssize(index) - 1, row)), row,
            start, min(start + plan_.chunk, extent));
      }
      auto emit_piece = [&](const Expr& length) {
        strip_mine(b_, length, plan_.lanes, plan_.vectors,
                   [&](const Expr& position, const Expr& mask) { emit_at(start + position, mask); });
      };
      if (!is_const(extent))
        return emit_piece(b_.let_index("length", min(extent - start, plan_.chunk), plan_.chunk + 1));
      b_.when(
          piece < extent / plan_.chunk, [&] { emit_piece(plan_.chunk); },
          [&] { emit_piece(extent % plan_.chunk); });
    });
  }

  /// Computes the reductions in `value` that need none of the `unbound` axes, and puts their results in.
  /// `destination` loads the place that the value is for, if that is known.
  Expr hoist_reductions(Expr value, const Exprs& unbound, const Expr& mask, const Expr& destination = {}) {
    while (std::optional<Expr> ready = next_reduction(value, unbound)) {
      arith::Substitution results;
      std::vector<KeptRow> kept = keep_costly_rows(*ready, value, unbound, {0, 1}, results);
      if (!kept.empty() && destination.defined() && plan_.lanes > 1)
        kept[0].ahead = wanted_next(*ready, substitute(destination, unbound[0], (*ready)->args.back()));
      Expr total = emit_reduction(*ready, mask, kept);
      results.emplace(*ready, total);
      value = substitute(value, results);
    }
    return value;
  }

 private:
  /// Takes all of these values of `row` through one reduction before the next. A short row is one long chain
  /// of dependent steps, and this lets the CPU overlap the chains of several.
  void emit_rows(Assignment rest, const Expr& row, const Expr& begin, const Expr& end) {
    auto for_each_row = [&](const std::function<void()>& body) {
      b_.loop("i", begin, end, [&](const Expr& i) {
        b_.assign(row, i);
        body();
      });
    };
    Expr all = arith::boolean(true), slot = row - begin;
    while (std::optional<Expr> ready = next_reduction(rest.value, rest.axes)) {
      arith::Substitution results;
      std::vector<KeptRow> kept =
          keep_costly_rows(*ready, rest.value, rest.axes, {slot, plan_.chunk}, results);
      Expr totals = b_.scratch("totals", (*ready)->dtype, plan_.chunk);
      for_each_row([&] { b_.store(totals, slot, emit_reduction(*ready, all, kept)); });
      results.emplace(*ready, load(totals, slot));
      rest.value = substitute(rest.value, results);
    }
    // A costly function of the totals, such as the logarithm in a log-softmax, has the rows along its lanes.
    arith::Substitution shared;
    visit(rest.value, [&](const Expr& term) {
      if (term->op == Op::If || term->op == Op::Reduce) return false;
      if (!is_costly(term->op) || mentions_any(term, rest.axes)) return true;
      Expr results = b_.scratch("results", term->dtype, plan_.chunk);
      strip_mine(b_, end - begin, plan_.lanes, 1, [&](const Expr& slots, const Expr& mask) {
        b_.store(results, slots, substitute(term, row, begin + slots), mask);
      });
      shared.emplace(term, load(results, slot));
      return false;
    });
    rest.value = substitute(rest.value, shared);
    for_each_row([&] { emit_nest(rest, all); });
  }

  void emit_nest(Assignment rest, const Expr& mask) {
    rest.value = hoist_reductions(rest.value, rest.axes, mask, load(rest.buffer, rest.offset));
    if (rest.axes.empty()) return b_.store(rest.buffer, rest.offset, rest.value, mask);
    const Expr& axis = rest.axes[0];
    if (axis == plan_.jammed_axis) return emit_jammed(rest, mask);
    if (axis != plan_.vector_axis) {
      return b_.loop("i", axis->extent,
                     [&](const Expr& i) { emit_nest(rest.with_axes(0, 1, {}, {i}), mask); });
    }
    // Between two cuts every such condition is a constant, and simplifies away.
    Expr begin = 0;
    for (const Expr& end :
         concat(map(find_cuts(rest.value, axis), [](int64_t cut) { return Expr(cut); }), {axis->extent})) {
      strip_mine(b_, end - begin, plan_.lanes, plan_.vectors, [&](const Expr& position, const Expr& active) {
        emit_nest(rest.with_axes(0, 1, {}, {begin + position}), active);
      });
      begin = end;
    }
  }

  void emit_jammed(const Assignment& rest, const Expr& mask) {
    auto each =
        map(iota(0, rest.axes[0]->extent->value), [&](int64_t i) { return rest.with_axes(0, 1, {}, {i}); });
    Exprs sums = map(each, [](const Assignment& own) { return find_all(own.value, Op::Reduce).at(0); });
    Exprs totals = map(sums, [&](const Expr& sum) { return b_.local("total", like(sum, 0), sum->lanes); });
    b_.nest(map(reduction_axes(sums[0]), [](const Expr& axis) { return axis->extent; }),
            [&](const Exprs& index) {
              for (size_t i = 0; i < sums.size(); ++i) {
                Expr term = substitute(sums[i]->args[0], pair_up(reduction_axes(sums[i]), index));
                accumulate_into(totals[i], Op::Add, if_then_else(mask, term, like(term, 0)));
              }
            });
    for (size_t i = 0; i < sums.size(); ++i)
      b_.store(rest.buffer, each[i].offset, substitute(each[i].value, sums[i], totals[i]), mask);
  }

  void accumulate_into(const Expr& total, Op combine, const Expr& term) {
    bool adds_product =
        combine == Op::Add && term->op == Op::Mul && term->args.size() == 2 && is_float(term->dtype);
    b_.assign(total, adds_product ? fma(term->args[0], term->args[1], total) : apply(combine, {total, term}));
  }

  /// A term of a reduction that is written to a scratch row on the way.
  struct KeptRow {
    Expr term, buffer, start;
    Exprs ahead;  ///< Loads of what to prefetch beside each term.
  };

  /// Which of how many rows that are kept at once.
  struct Slot {
    Expr number, count;
  };

  /// Finds the costly terms, such as a softmax's exponentials, that the last loop would compute again.
  std::vector<KeptRow> keep_costly_rows(const Expr& reduction, const Expr& value, const Exprs& unbound,
                                        const Slot& slot, arith::Substitution& reads) {
    Exprs axes = reduction_axes(reduction);
    if (axes.size() != 1 || unbound.size() != 1 || axes[0]->extent != unbound[0]->extent ||
        reduction->lanes > 1)
      return {};
    std::vector<KeptRow> kept;
    visit(reduction->args[0], [&](const Expr& term) {
      if (term->op == Op::If || term->op == Op::Reduce) return false;  // Not evaluated at every position.
      if (!is_costly(term->op) || !mentions(term, axes[0]) || !find_all(term, Op::Reduce).empty())
        return true;
      Expr again = substitute(term, axes[0], unbound[0]);
      if (!mentions(value, again)) return true;
      const Expr& length = axes[0]->extent;
      kept.push_back({term, b_.scratch("row", term->dtype, slot.count * length), slot.number * length});
      reads.emplace(again, load(kept.back().buffer, kept.back().start + unbound[0]));
      return false;
    });
    return kept;
  }

  Expr emit_reduction(const Expr& reduction, const Expr& mask, const std::vector<KeptRow>& kept) {
    bool along_lanes = reduction->lanes == 1 && reduces_along_lanes(reduction, std::min(plan_.lanes, 4));
    Exprs extents = map(reduction_axes(reduction), [](const Expr& axis) { return axis->extent; });
    return reduce_in_runs(b_, reduction, extents, along_lanes ? plan_.lanes : 1,
                          [&](const Exprs& corner, const Exprs& box) {
                            return emit_box(reduction, corner, box, along_lanes, mask, kept);
                          });
  }

  Expr emit_box(const Expr& reduction, const Exprs& corner, const Exprs& extents, bool along_lanes,
                const Expr& mask, const std::vector<KeptRow>& kept) {
    auto combine = static_cast<Op>(reduction->value);
    Expr identity = identity_of(combine, reduction->dtype);
    std::map<int, Expr> totals;  // One for each width of vector.
    for (int lanes : along_lanes ? widths(extents.back()) : std::set{reduction->lanes}) {
      totals[lanes] = b_.local("total", identity, lanes);
    }
    auto accumulate = [&](Exprs index, const Expr& active) {
      std::ranges::transform(index, corner, index.begin(), std::plus());
      arith::Substitution at = pair_up(reduction_axes(reduction), index);
      for (const KeptRow& keep : kept) {
        Expr term = b_.let("term", if_then_else(active, substitute(keep.term, at), like(keep.term, 0)));
        b_.store(keep.buffer, keep.start + index[0], term, active);
        for (const Expr& read : keep.ahead) {
          Expr first = substitute(substitute(read->args[1], at), arith::lane_index(index[0]->lanes), 0);
          for (int64_t i = 0; first->lanes == 1 && i < index[0]->lanes;
               i += cache_line / byte_size(read->dtype))
            b_.prefetch(read->args[0], first + i);
        }
        at.emplace(keep.term, term);
      }
      Expr term = hoist_reductions(substitute(reduction->args[0], at), {}, active);
      const Expr& total = totals.at(along_lanes ? index.back()->lanes : reduction->lanes);
      accumulate_into(total, combine, if_then_else(active, term, identity));
    };

    if (!along_lanes) {
      b_.nest(extents, [&](const Exprs& index) {
        accumulate(index, reduction->lanes > 1 ? mask : arith::boolean(true));
      });
      return totals.begin()->second;
    }
    b_.nest(sublist(extents, 0, std::ssize(extents) - 1), [&](const Exprs& outer) {
      strip_mine(
          b_, extents.back(), plan_.lanes, accumulators(extents.back()),
          [&](const Expr& position, const Expr& active) { accumulate(concat(outer, {position}), active); });
    });
    Expr result;
    for (const auto& [lanes, total] : totals) {
      Expr part = reduce_lanes(combine, total);
      result = result.defined() ? apply(combine, {result, part}) : part;
    }
    return b_.let("reduced", result);
  }

  /// On a short row, bringing several together would cost more than they save.
  int accumulators(const Expr& extent) const {
    return is_true(extent <= 8 * plan_.lanes) ? 1 : plan_.vectors;
  }

  /// The widths that `strip_mine` uses for `extent`.
  std::set<int> widths(const Expr& extent) const {
    loop::Kernel unused;
    loop::Builder rehearsal(unused);
    std::set<int> used;
    strip_mine(rehearsal, extent, plan_.lanes, accumulators(extent),
               [&](const Expr& position, const Expr&) { used.insert(position->lanes); });
    return used;
  }

  loop::Builder& b_;
  const LoopPlan& plan_;
};

}  // namespace

Assignment Assignment::of(const Tensor& tensor, const Expr& buffer) {
  const Tensor::Definition& definition = tensor.definition();
  // An axis of size 0 or 1 needs no loop, since nothing is run for an empty result.
  Index index = map(definition.axes, [](const Expr& axis) { return axis->bounds.hi == 0 ? Expr(0) : axis; });
  Exprs axes = index;
  std::erase(axes, 0);
  return {axes, buffer, flatten(index, definition.shape), inline_reads(tensor(index))};
}

Assignment Assignment::with_axes(size_t first, size_t count, const Exprs& replacements,
                                 const Exprs& old_values) const {
  auto begin = static_cast<int64_t>(first), end = static_cast<int64_t>(first + count);
  arith::Substitution change = pair_up(sublist(axes, begin, end), old_values);
  return {concat(concat(sublist(axes, 0, begin), replacements), sublist(axes, end, std::ssize(axes))), buffer,
          substitute(offset, change), substitute(value, change)};
}

bool is_harmless(const Expr& index) {
  return find_all(index, Op::Load).empty() && find_all(index, Op::Checked).empty();
}

Exprs reduction_axes(const Expr& reduction) {
  return sublist(reduction->args, 1, std::ssize(reduction->args));
}

std::optional<Expr> next_reduction(const Expr& value, const Exprs& unbound) {
  Exprs reductions = find_all(value, Op::Reduce), inner_axes = unbound;
  for (const Expr& reduction : reductions) inner_axes = concat(inner_axes, reduction_axes(reduction));
  auto is_ready = [&](const Expr& reduction) { return !uses_freely(reduction, inner_axes); };
  auto ready = std::ranges::find_if(reductions, [&](const Expr& reduction) {
    return is_ready(reduction) && std::ranges::none_of(find_all(reduction->args[0], Op::Reduce), is_ready);
  });
  return ready != reductions.end() ? std::optional(*ready) : std::nullopt;
}

Expr compute_reductions(loop::Builder& builder, const Expr& value) {
  return Lowering(builder, {}).hoist_reductions(value, {}, arith::boolean(true));
}

bool reduces_along_lanes(const Expr& reduction, int lanes) {
  const Expr& axis = reduction->args.back();
  if (lanes == 1 || is_true(axis->extent < lanes)) return false;
  return std::ranges::any_of(find_all(reduction->args[0], Op::Load),
                             [&](const Expr& read) { return is_contiguous(read->args[1], axis); });
}

void strip_mine(loop::Builder& builder, const Expr& extent, int lanes, int vectors, const StripStep& step) {
  Expr all = arith::boolean(true), done = 0;
  for (int width : std::set<int, std::greater<>>{lanes * vectors, lanes}) {
    Expr steps = (extent - done) / width;
    builder.loop("v", steps, [&](const Expr& v) { step(done + v * width + arith::lane_index(width), all); });
    done = extent / width * width;
  }
  if (std::optional<int64_t> left = as_int(extent - done)) {
    // A short vector of just the right length needs no mask.
    if (*left > 0) step(done + arith::lane_index(static_cast<int>(*left)), all);
    return;
  }
  Expr position = done + arith::lane_index(lanes);
  builder.when(done < extent, [&] { step(position, position < extent); });
}

void lower(loop::Builder& builder, const Assignment& assignment, const LoopPlan& plan) {
  Lowering(builder, plan).lower(assignment);
}

}  // namespace ferrule::te
