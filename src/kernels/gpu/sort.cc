// A merge sort along the last axis. Blocks sort short runs in shared memory, and each later launch merges
// several runs into one. Every run is cut off at the number of elements that are wanted.
//
// What is sorted is an entry: an element's key, followed by its position. No two are equal, so any way of
// sorting them is stable.

#include "kernels/gpu/sort.h"

#include "arith/rewrite.h"
#include "kernels/gpu/block.h"
#include "kernels/gpu/scan.h"
#include "ops/arrange.h"

namespace ferrule::kernels::gpu {
namespace {

using arith::Expr;
using arith::Exprs;
using arith::Op;

constexpr int64_t sorted_by_a_block = 1024, sorting_threads = 256, merged_at_once = 8;
/// An open length gets this many merges, of which the last takes all the runs that are left.
constexpr int most_merges = 5;

/// Words of 64 bits, the most significant first. The position is the low half of the last.
using Entry = Exprs;

int64_t words_in_entry(DType element) { return byte_size(element) > 4 ? 2 : 1; }

Entry make_entry(const Expr& key, const Expr& position) {
  Expr high = cast(DType::U64, key), low = cast(DType::U64, position);
  return words_in_entry(key->dtype) == 2 ? Entry{high, low} : Entry{apply(Op::Shl, {high, 32}) || low};
}

Expr precedes(const Entry& a, const Entry& b) {
  return a.size() == 1 ? a[0] < b[0] : a[0] < b[0] || (eq(a[0], b[0]) && a[1] < b[1]);
}

/// The layout of a line between two launches. Each `span` of its elements has become a sorted run of
/// entries, and the runs lie end to end.
struct Runs {
  Expr length, wanted, span;

  Expr count() const { return ceil_div(length, span); }
  /// The last may have fewer.
  Expr entries_in_each() const { return min(span, wanted); }
  Expr entries() const {
    return wanted == length ? length : length / span * entries_in_each() + min(length % span, wanted);
  }
};

/// What the two kinds of launch have in common. Each gives runs, as [..., entry, word]. The last has only one
/// run for each line, and gives its positions.
struct SortStage {
  static constexpr ir::Fusion fusion = ir::Fusion::Opaque;
  Exprs sizes;       ///< The length of a line, and how many of its first are wanted.
  int64_t span = 1;  ///< Of the runs that it gives.
  bool is_last = false;
  static void fields(auto&& f) {
    f("sizes", &SortStage::sizes);
    f("span", &SortStage::span);
    f("is_last", &SortStage::is_last);
  }

  Runs runs(int64_t of_span) const { return {sizes[0], sizes[1], of_span}; }

  ir::TensorInfo result(ir::TypeContext& ctx, int64_t outer_axes, int64_t words) const {
    ctx.require_length(sizes.size(), 2, "sizes");
    ctx.require(sizes[0] <= INT32_MAX, "a GPU cannot sort {} elements along one axis", sizes[0]);
    Exprs lines = sublist(ctx[0].shape, 0, outer_axes);
    if (is_last) return {DType::I64, concat(lines, {sizes[1]})};
    return {DType::U64, concat(lines, {runs(span).entries(), words})};
  }

  void give(loop::Builder& b, const Expr& out, const Expr& line, const Expr& run, const Expr& rank,
            const Entry& entry) const {
    if (is_last)
      return b.store(out, line * sizes[1] + rank, cast(DType::I64, cast(DType::U32, entry.back())));
    Expr at = line * runs(span).entries() + run * runs(span).entries_in_each() + rank;
    for (int64_t i = 0; i < std::ssize(entry); ++i) b.store(out, at * std::ssize(entry) + i, entry[i]);
  }
};

/// Batcher's bitonic sort, of entries in a block's memory.
class BitonicNetwork {
 public:
  BitonicNetwork(loop::Builder& b, int64_t slots, int64_t words)
      : b_(b),
        slots_(slots),
        arrays_(map(iota(0, words), [&](int64_t) { return block_array(b, "entries", DType::U64, slots); })) {}

  Entry at(const Expr& slot) const {
    return map(arrays_, [&](const Expr& array) { return b_.let("word", load(array, slot)); });
  }
  void put(const Expr& slot, const Entry& entry) const {
    for (size_t i = 0; i < entry.size(); ++i) b_.store(arrays_[i], slot, entry[i]);
  }

  /// Brings the least `kept` of every `width` slots to their front, in order. Both are powers of two. Once
  /// the sorted stretches are as long as `kept`, each merge drops half of the entries, and of the work.
  void sort(const Expr& width, const Expr& kept) const {
    Stretch stretch{b_.local("size", i32(2)), b_.local("halvings", i32(0))};
    Expr most = b_.let("most", cast(DType::I32, kept));
    b_.repeat_while(stretch.size <= b_.let("width", cast(DType::I32, width)), [&] {
      merge(stretch, most);
      b_.assign(stretch.size, 2 * stretch.size);
    });
    b_.barrier();
  }

 private:
  /// Of every `size` slots, the first `size >> halvings` are still in play.
  struct Stretch {
    Expr size, halvings;
  };

  static Expr i32(int64_t value) { return arith::integer(DType::I32, value); }
  static Expr shifted_down(const Expr& x, const Expr& by) { return apply(Op::Shr, {x, by}); }

  /// Each half of a stretch starts with a sorted run. Comparing one run with the other in reverse leaves the
  /// lesser entries in the first and the greater in the second, each as a bitonic series.
  void merge(const Stretch& stretch, const Expr& most) const {
    Expr half = shifted_down(stretch.size, 1), run = b_.let("run", min(half, most));
    compare_pairs(stretch, run, half + run - 1);
    b_.assign(stretch.halvings, stretch.halvings + cast(DType::I32, most < stretch.size));
    Expr distance = b_.local("distance", shifted_down(run, 1));
    b_.repeat_while(0 < distance, [&] {
      compare_pairs(stretch, distance, distance);
      b_.assign(distance, shifted_down(distance, 1));
    });
  }

  /// Each slot in play that lacks the bit `distance` takes the lesser of its entry and its partner's. The
  /// partner differs from it in the bits `flipped`.
  void compare_pairs(const Stretch& stretch, const Expr& distance, const Expr& flipped) const {
    Expr in_play = b_.let("in_play", shifted_down(stretch.size, stretch.halvings)),
         pairs = cast(DType::I64, shifted_down(i32(slots_ / 2), stretch.halvings));
    b_.barrier();
    take_turns(b_, b_.let_index("pairs", pairs, slots_ / 2 + 1), [&](const Expr& i) {
      Expr pair = cast(DType::I32, i), packed = 2 * pair - (pair && (distance - 1)),
           within = packed && (in_play - 1),
           first = apply(Op::Shl, {packed - within, stretch.halvings}) + within;
      Expr low = b_.let_index("low", cast(DType::I64, first), slots_),
           high = b_.let_index("high", cast(DType::I64, apply(Op::Xor, {first, flipped})), slots_);
      Entry left = at(low), right = at(high);
      b_.when(precedes(right, left), [&] {
        put(low, right);
        put(high, left);
      });
    });
  }

  loop::Builder& b_;
  int64_t slots_;
  Exprs arrays_;
};

/// From the elements to the first runs. A block takes as many short lines as fill it.
struct SortRuns : SortStage {
  static constexpr const char* name = "gpu.sort_runs";
  bool descending = false;
  static void fields(auto&& f) {
    SortStage::fields(f);
    f("descending", &SortRuns::descending);
  }

  ir::TensorInfo infer(ir::TypeContext& ctx) const {
    ctx.require_rank(0, 1);
    return result(ctx, ctx[0].rank() - 1, words_in_entry(ctx[0].dtype));
  }

  /// As `power_of_two_above`, but of the value that `size` has when the kernel runs.
  Expr rounded_up(const Expr& size) const {
    Expr power = 1;
    for (int64_t less = 1; less < span; less *= 2) power = select(less < size, 2 * less, power);
    return power;
  }

  void emit(loop::Builder& b, const te::Tensors& x, const Expr& out) const {
    Runs made = runs(span);
    Exprs lines = sublist(x[0].shape(), 0, x[0].rank() - 1);
    Expr in_line = is_last ? 1 : made.count(), all = product(lines) * in_line;
    int64_t slots = power_of_two_above(all * power_of_two_above(made.length, span), span),
            words = words_in_entry(x[0].dtype());
    Expr blocks = ceil_div(all * rounded_up(made.length), slots);

    for_each_block(b, blocks, std::clamp<int64_t>(slots / 2, 1, sorting_threads), [&](const Expr& block) {
      BitonicNetwork network(b, slots, words);
      Expr width = b.let_index("width", rounded_up(made.length), span + 1);
      struct Place {
        Expr line, run, rank, position, exists;
      };
      auto place_of = [&](const Expr& slot) {
        Expr number = block * (slots / width) + slot / width, run = number % in_line, rank = slot % width;
        Expr position = run * span + rank;
        return Place{number / in_line, run, rank, position, number < all && position < made.length};
      };

      b.barrier();
      take_turns(b, slots, [&](const Expr& slot) {
        Place own = place_of(slot);
        b.when(
            own.exists,
            [&] {
              Expr element = te::inline_reads(x[0](concat(unflatten(own.line, lines), {own.position})));
              network.put(slot, make_entry(ops::sort_key(element, descending), own.position));
            },
            [&] { network.put(slot, Entry(words, arith::integer(DType::U64, -1))); });
      });
      network.sort(width, rounded_up(made.wanted));
      take_turns(b, slots, [&](const Expr& slot) {
        Place own = place_of(slot);
        b.when(own.exists && own.rank < made.wanted,
               [&] { give(b, out, own.line, own.run, own.rank, network.at(slot)); });
      });
    });
  }
};

/// Each entry has a thread, which finds its new rank by a binary search in each of the other runs.
struct MergeRuns : SortStage {
  static constexpr const char* name = "gpu.merge_runs";

  ir::TensorInfo infer(ir::TypeContext& ctx) const {
    ctx.require_rank(0, 2);
    ctx.require_dtype(ctx[0].dtype == DType::U64 && is_const(ctx[0].dim(-1)), 0, "sorted runs");
    return result(ctx, ctx[0].rank() - 2, ctx[0].dim(-1)->value);
  }

  void emit(loop::Builder& b, const te::Tensors& x, const Expr& out) const {
    Runs given = runs(span / merged_at_once);
    Exprs lines = sublist(x[0].shape(), 0, x[0].rank() - 2);
    Expr each = given.entries_in_each(), total = x[0].dim(-2),
         ways = is_last ? given.count() : min(given.count(), merged_at_once);
    auto side_by_side = std::clamp<int64_t>(ways->bounds.hi - 1, 1, merged_at_once);
    auto narrow = [&](const Expr& index) { return b.let("narrow", cast(DType::U32, index)); };

    b.parallel(Exprs{product(lines), total}, product(lines) * total * 100, [&](const Exprs& item) {
      auto entry_at = [&](const Expr& i) {
        return map(iota(0, x[0].dim(-1)->value), [&](int64_t word) {
          return b.let("word", te::inline_reads(x[0](concat(unflatten(item[0], lines), {i, word}))));
        });
      };
      Entry own = entry_at(item[1]);
      Expr run = b.let_index("run", item[1] / each, given.count()),
           merged = is_last ? 0 : run / merged_at_once, first = merged * merged_at_once;
      Expr rank = b.local("rank", item[1] - run * each), last = narrow(total - 1);

      // Several searches take their steps together, and without branches, so that their loads overlap.
      b.loop("batch", ceil_div(ways - 1, side_by_side), [&](const Expr& batch) {
        Exprs starts, lengths, passed;
        for (int64_t j = 0; j < side_by_side; ++j) {
          Expr way = batch * side_by_side + j, other = first + way + select(first + way < run, 0, 1),
               start = b.let_index("start", min(other * each, total), total + 1);
          starts.push_back(narrow(start));
          lengths.push_back(narrow(select(way < ways - 1, min(total - start, each), 0)));
          passed.push_back(b.local("passed", arith::integer(DType::U32, 0)));
        }
        Expr open = b.local("open", cast(DType::U32, each));
        b.repeat_while(0 < open, [&] {
          Expr half = b.let("half", apply(Op::Shr, {open, 1}));
          for (int64_t j = 0; j < side_by_side; ++j) {
            Expr further = b.let("further", passed[j] + open - half);
            Entry probe =
                entry_at(b.let_index("i", cast(DType::I64, min(starts[j] + further - 1, last)), total));
            b.assign(passed[j], select(further <= lengths[j] && precedes(probe, own), further, passed[j]));
          }
          b.assign(open, half);
        });
        for (const Expr& count : passed) b.assign(rank, rank + cast(DType::I64, count));
      });
      b.when(rank < given.wanted, [&] { give(b, out, item[0], merged, rank, own); });
    });
  }
};

/// Sorts bools with no comparing. Its operands are 1 for each that goes to the front and 0 for the others,
/// and the running totals of that.
struct Partition {
  static constexpr const char* name = "gpu.partition";
  static constexpr ir::Fusion fusion = ir::Fusion::Opaque;
  Exprs count;  ///< One entry.
  static void fields(auto&& f) { f("count", &Partition::count); }

  ir::TensorInfo infer(ir::TypeContext& ctx) const {
    ctx.require_rank(0, 1);
    ctx.require_length(count.size(), 1, "count");
    return {DType::I64, with_entry(ctx[0].shape, ctx[0].rank() - 1, count[0])};
  }

  void emit(loop::Builder& b, const te::Tensors& x, const Expr& out) const {
    int64_t axis = x[0].rank() - 1;
    b.parallel(x[0].shape(), product(x[0].shape()) * 4, [&](const Exprs& i) {
      auto total_at = [&](const Expr& k) { return te::inline_reads(x[1](with_entry(i, axis, k))); };
      Expr leading = total_at(i[axis]);
      Expr rank = b.let("rank", select(eq(te::inline_reads(x[0](i)), 1), leading - 1,
                                       total_at(x[0].dim(axis) - 1) + i[axis] - leading));
      Expr line = flatten(sublist(i, 0, axis), sublist(x[0].shape(), 0, axis));
      // A launch that met a bad index may have left anything in the operands.
      b.when(0 <= rank && rank < count[0], [&] { b.store(out, line * count[0] + rank, i[axis]); });
    });
  }
};

FERRULE_OP(SortRuns, 1, 1);
FERRULE_OP(MergeRuns, 1, 1);
FERRULE_OP(Partition, 2, 2);

ops::Value sort_last_axis(const ops::Value& x, const Expr& wanted, bool descending, const Target& target) {
  const Expr& length = x.dim(-1);
  SortStage stage{{length, wanted}, target.large(sorted_by_a_block)};
  stage.is_last = is_true(length <= stage.span);
  if (x.dtype() == DType::Bool && !stage.is_last) {
    ops::Value leads = cast(DType::I64, descending ? x : logical_not(x));
    return ops::call(Partition{{wanted}}, {leads, scan_in_stages({"add", x.rank() - 1}, leads, target)});
  }
  ops::Value runs = ops::call(SortRuns{stage, descending}, {x});
  for (int merges = 1; !stage.is_last; ++merges) {
    stage.span *= merged_at_once;
    // A second batch of searches costs less than another launch.
    stage.is_last = is_true(length <= 2 * stage.span) || merges == most_merges;
    runs = ops::call(MergeRuns{stage}, {runs});
  }
  return runs;
}

}  // namespace

ops::Value sort_in_stages(const ops::FirstInOrder& sort, const ops::Value& x, const Target& target) {
  int64_t last = x.rank() - 1;
  if (sort.axis == last) return sort_last_axis(x, sort.count[0], sort.descending, target);
  return move_axis(sort_last_axis(move_axis(x, sort.axis, last), sort.count[0], sort.descending, target),
                   last, sort.axis);
}

}  // namespace ferrule::kernels::gpu
