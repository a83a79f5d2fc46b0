#include "te/emit.h"

#include <ranges>

#include "arith/print.h"
#include "te/grid.h"
#include "te/lower.h"

namespace ferrule::te {
namespace {

using arith::Op;

/// A point inside some loops.
struct Point {
  arith::Substitution values;  ///< Of the loops around it.
  Exprs guards;                ///< Those that have not been tested on the way here.

  Expr operator()(const Expr& e) const { return substitute(e, values); }
  Point with(const Exprs& loops, const Exprs& positions, const Exprs& more_guards = {}) const {
    Point inner{values, concat(guards, more_guards)};
    for (size_t i = 0; i < loops.size(); ++i) inner.values[loops[i]] = positions[i];
    return inner;
  }
  Point guarded_by(const Exprs& more) const { return with({}, {}, more); }
};

class NestWriter {
 public:
  NestWriter(loop::Builder& b, std::deque<Nest> nests, Bindings bindings)
      : b_(b), nests_(std::move(nests)), grid_(nests_), bindings_(std::move(bindings)) {}

  void write() {
    for (const Nest& nest : nests_) {
      if (nest.parent != nullptr) allocate(nest);
      has_barriers_ = has_barriers_ || nest.is_shared || !teams_of(nest).empty();
    }
    if (grid_.empty()) {
      choose_spread(nests_[0]);
      return write(nests_[0], {});
    }
    b_.blocks(grid_.blocks(), grid_.threads(), [&](const Expr& block) {
      Point start{grid_.coordinates(b_, block)};
      for (const Nest& nest : nests_) {
        // A thread beyond the end of a shorter loop does nothing, but must compute no wild address.
        for (size_t i = 0; i < nest.loops.size(); ++i) {
          if (is_bound(nest.marks[i]))
            start.values[nest.loops[i]] =
                min(start(coordinate_of(nest.marks[i])), max(nest.loops[i]->extent - 1, 0));
        }
      }
      write(nests_[0], start);
    });
  }

 private:
  using Inside = std::function<void(const Point&)>;
  enum class Pass : uint8_t { Everything, ElementsOnly };

  void allocate(const Nest& nest) {
    Expr count = scratch_count(nest.extents);
    if (nest.is_shared && !is_const(count)) {
      throw nest.stage
          ->error("it needs {} elements of shared memory, which must be a fixed number",
                  bracketed(nest.extents))
          .hint("attach it at a loop further in");
    }
    for (const Tensor& output : nest.stage->op->outputs()) {
      const char* name = name_of(output).c_str();
      Expr buffer = nest.is_shared ? b_.shared(name, output.dtype(), count->value)
                                   : b_.scratch(name, output.dtype(), count);
      bindings_[output] = {output.dtype(), buffer, nest.starts, nest.extents};
    }
  }

  std::vector<loop::Team> teams_of(const Nest& nest) const {
    std::vector<loop::Team> teams;
    for (size_t i = 0; i < nest.loops.size(); ++i) {
      if (nest.reduces(i) && is_bound(nest.marks[i])) teams.push_back(grid_.team(nest.marks[i]));
    }
    return teams;
  }

  bool has_attached(const Nest& nest, size_t depth) const {
    return std::ranges::any_of(
        nests_, [&](const Nest& other) { return other.parent == &nest && other.depth == depth; });
  }

  /// The loops that threads share out: on a CPU the first that are marked so, and on a GPU the outermost.
  void choose_spread(const Nest& root) {
    auto spreads = [&](size_t i) {
      return root.marks[i] == Mark::Parallel ||
             (b_.on_gpu() && root.marks[i] == Mark::Serial && !root.reduces(i));
    };
    size_t count = root.loops.size();
    while (spread_begin_ < count && !spreads(spread_begin_)) ++spread_begin_;
    spread_end_ = std::min(spread_begin_ + 1, count);
    while (spread_end_ < count && spreads(spread_end_) && !has_attached(root, spread_end_)) ++spread_end_;
  }

  // ---- Loops ----

  /// Writes loops [first, end) of the nest. Each guard is tested as far out as it can be, unless that might
  /// keep a thread from a barrier.
  void write_loops(const Nest& nest, size_t first, size_t end, Pass pass, Point point, const Inside& inside) {
    Expr ready = arith::boolean(true);
    std::erase_if(point.guards, [&](const Expr& guard) {
      auto is_open = [&](const Expr& loop) { return !point.values.contains(loop) && mentions(guard, loop); };
      if (has_barriers_ || std::ranges::any_of(nest.loops, is_open) || point(guard)->lanes > 1) return false;
      ready = ready && point(guard);
      return true;
    });
    b_.when(ready, [&] {
      if (first == end) return inside(point);
      bool is_spread = nest.parent == nullptr && first == spread_begin_ && spread_end_ > first;
      size_t next = is_spread ? spread_end_ : first + 1;
      auto go_on = [&](const Point& inner) {
        if (pass == Pass::Everything) write_attached(nest, next, inner);
        write_loops(nest, next, end, pass, inner, inside);
      };
      if (is_bound(nest.marks[first]) || (pass == Pass::ElementsOnly && nest.reduces(first)))
        return go_on(point);
      if (!is_spread) return write_loop(nest, first, point, go_on);
      Exprs loops = sublist(nest.loops, static_cast<int64_t>(first), static_cast<int64_t>(next));
      Exprs extents = map(loops, [](const Expr& loop) { return loop->extent; });
      constexpr int64_t worth_a_task = 1 << 13;
      b_.parallel(extents, product(extents) * worth_a_task,
                  [&](const Exprs& index) { go_on(point.with(loops, index)); });
    });
  }

  void write_loop(const Nest& nest, size_t i, const Point& point, const Inside& inside) {
    constexpr int64_t widest_vector = 64, most_copies = 1 << 13;
    const Expr &loop = nest.loops[i], &extent = loop->extent;
    auto at = [&](const Expr& position) { inside(point.with({loop}, {position})); };
    bool is_vector = nest.marks[i] == Mark::Vectorized,
         is_short = as_int(extent).value_or(INT64_MAX) <= widest_vector;
    if (is_vector && !b_.on_gpu() && is_short) {
      // LLVM keeps an array in registers only if its vectors are powers of two.
      for (int64_t done = 0, width = widest_vector; width > 0; width /= 2) {
        if (done + width <= extent->value)
          at(std::exchange(done, done + width) + arith::lane_index(static_cast<int>(width)));
      }
    } else if (is_vector && !b_.on_gpu()) {
      strip_mine(b_, extent, 16, 1, [&](const Expr& position, const Expr& mask) {
        inside(point.with({loop}, {position}, {mask}));
      });
    } else if (nest.marks[i] == Mark::Unrolled || (is_vector && is_short)) {
      copies_ += as_int(extent).value_or(0);
      if (!is_const(extent) || copies_ > most_copies) {
        throw nest.stage
            ->error("cannot unroll {}, which has {} iterations{}", loop, extent,
                    is_const(extent) ? ": the kernel would be too long" : "")
            .hint("split it by a small factor, and unroll the inner loop");
      }
      for (int64_t position = 0; position < extent->value; ++position) at(position);
    } else {
      b_.loop(loop->name.c_str(), extent, at);
    }
  }

  void write_attached(const Nest& parent, size_t depth, const Point& point) {
    for (const Nest& nest : std::views::reverse(nests_)) {
      if (nest.parent != &parent || nest.depth != depth) continue;
      if (nest.is_shared) b_.barrier();
      write(nest, {point.values});
      if (nest.is_shared) b_.barrier();
    }
  }

  /// Tests the guards that are left. Those on vectors make a mask.
  void guarded(const Point& point, const std::function<void(const Expr& mask)>& body) {
    Expr scalar = arith::boolean(true), mask = scalar;
    for (const Expr& guard : map(point.guards, point)) {
      Expr& kind = guard->lanes > 1 ? mask : scalar;
      kind = kind && guard;
    }
    b_.when(scalar, [&] { body(mask); });
  }

  // ---- Elements ----

  /// The loop just outside which the totals of a reduction start: at the latest, the first that it runs over.
  size_t start_of_totals(const Nest& nest) const {
    size_t latest = 0;
    while (latest < nest.loops.size() && !nest.reduces(latest)) ++latest;
    if (!nest.formula.reduction || !teams_of(nest).empty()) return latest;
    size_t start = latest;
    for (const Expr& leaf : nest.stage->leaves_of(nest.stage->totals_start))
      start = std::min(start, nest.stage->position(leaf));
    return nest.parent == nullptr && spread_begin_ < spread_end_
               ? std::min(std::max(start, spread_end_), latest)
               : start;
  }

  void write(const Nest& nest, const Point& outside) {
    size_t count = nest.loops.size(), start = start_of_totals(nest);
    Exprs spatial_guards = nest.spatial_guards, reduction_guards = nest.reduction_guards, open_elements;
    for (size_t i = 0; i < count; ++i) {
      if (is_bound(nest.marks[i])) {
        (nest.reduces(i) ? reduction_guards : spatial_guards)
            .push_back(coordinate_of(nest.marks[i]) < nest.loops[i]->extent);
      } else if (i >= start && !nest.reduces(i)) {
        open_elements.push_back(nest.loops[i]);
      }
    }
    if (!open_elements.empty() && !teams_of(nest).empty()) {
      throw nest.stage
          ->error("a reduction across threads cannot have the loop {} inside it", open_elements[0])
          .hint("reorder that outside " + to_string(nest.loops[start]) + ", or bind it");
    }
    Expr writes = grid_.writers(nest, open_elements.empty());
    Exprs terms = map(nest.formula.terms, [this](const Expr& term) { return bindings_.loaded(term); });

    write_loops(
        nest, 0, start, Pass::Everything, outside.guarded_by(spatial_guards), [&](const Point& point) {
          if (!nest.formula.reduction) return store(nest, point.guarded_by({writes}), map(terms, point));
          const Reducer& reducer = nest.formula.reduction->reducer;
          if (!open_elements.empty()) {
            // Many elements are under way at once, so their totals stay in their storage.
            Point writer = point.guarded_by({writes});
            write_loops(nest, start, count, Pass::ElementsOnly, writer,
                        [&](const Point& p) { store(nest, p, reducer.identities); });
            write_loops(nest, start, count, Pass::Everything, writer.guarded_by(reduction_guards),
                        [&](const Point& p) {
                          Exprs totals = map(nest.stage->op->outputs(), [&](const Tensor& output) {
                            return p(bindings_.loaded(output(nest.index)));
                          });
                          accumulate(
                              nest, p, totals, map(terms, p),
                              [&](const Exprs& merged, const Expr& mask) { store(nest, p, merged, mask); });
                        });
            return;
          }
          int lanes = 1;
          for (const Expr& position : nest.index) lanes = std::max(lanes, point(position)->lanes);
          Exprs totals = map(reducer.identities,
                             [&](const Expr& identity) { return b_.local("total", identity, lanes); });
          write_loops(
              nest, start, count, Pass::Everything, point.guarded_by(reduction_guards), [&](const Point& p) {
                accumulate(nest, p, totals, map(terms, p), [&](const Exprs& merged, const Expr& mask) {
                  for (size_t i = 0; i < totals.size(); ++i)
                    b_.assign(totals[i], if_then_else(mask, merged[i], totals[i]));
                });
              });
          for (loop::Team team : teams_of(nest)) all_reduce(b_, team, totals, reducer);
          store(nest, point.guarded_by({writes}), totals);
        });
  }

  void accumulate(const Nest& nest, const Point& point, const Exprs& totals, const Exprs& terms,
                  const std::function<void(const Exprs& merged, const Expr& mask)>& keep) {
    const Reduction& reduction = *nest.formula.reduction;
    Exprs merged = reduction.reducer(totals, terms);
    if (reduction.reducer.plain() == Op::Add && terms[0]->op == Op::Mul && is_float(terms[0]->dtype) &&
        !is_half(terms[0]->dtype))
      merged = {fma(terms[0]->args[0], terms[0]->args[1], totals[0])};
    Expr counts = point(bindings_.loaded(reduction.condition));
    guarded(point, [&](const Expr& mask) {
      for (size_t i = 0; i < merged.size(); ++i) {
        merged[i] = if_then_else(counts, merged[i], totals[i]);
        // Each may depend on all the old totals.
        if (merged.size() > 1)
          merged[i] = b_.let("merged", if_then_else(mask, merged[i], reduction.reducer.identities[i]));
      }
      keep(merged, mask);
    });
  }

  void store(const Nest& nest, const Point& point, const Exprs& values) {
    guarded(point, [&](const Expr& mask) { store(nest, point, values, mask); });
  }

  void store(const Nest& nest, const Point& point, const Exprs& values, const Expr& mask) {
    for (const Tensor& output : nest.stage->op->outputs()) {
      const Storage& storage = bindings_[output];
      storage.store(b_, point(storage.offset(nest.index)), values[position_of(output)], mask);
    }
  }

  loop::Builder& b_;
  std::deque<Nest> nests_;
  Grid grid_;
  Bindings bindings_;
  bool has_barriers_ = false;
  size_t spread_begin_ = 0, spread_end_ = 0;
  int64_t copies_ = 0;
};

}  // namespace

Tensors kernel_inputs(const Schedule& schedule, const Stage& root) {
  std::vector<const Stage*> stages = stages_within(schedule, root);
  Tensors inputs;
  for (const Stage* stage : stages) {
    for (const Tensor& input : schedule.inputs_of(*stage)) {
      if (!contains(stages, schedule.find(producer_of(input))) && !contains(inputs, input))
        inputs.push_back(input);
    }
  }
  return inputs;
}

void emit_kernel(loop::Builder& b, const Schedule& schedule, const Stage& root, Bindings bindings) {
  if (root.script() != nullptr) return emit_script(b, *root.op, std::move(bindings));
  std::deque<Nest> nests = infer_bounds(schedule, root, bindings.sizes, b.on_gpu());
  NestWriter(b, std::move(nests), std::move(bindings)).write();
}

}  // namespace ferrule::te
