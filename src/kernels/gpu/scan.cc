// A long line is cut into parts, with a block for each. One launch totals the parts. In the next, each block
// combines the totals before its own part, and scans that part from there.

#include "kernels/gpu/scan.h"

#include "arith/rewrite.h"
#include "kernels/gpu/block.h"
#include "kernels/gpu/runs.h"
#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

using arith::Expr;
using arith::Exprs;

/// A thread's stretch is odd, so that neighbours read different banks of shared memory.
constexpr int64_t scanning_threads = 256, scanned_by_a_thread = 7;

/// One block's part of a line.
class ScanPart {
 public:
  ScanPart(loop::Builder& b, const ops::Scan& scan, const te::Tensor& x, Exprs index, const Expr& part_length)
      : b_(b),
        x_(x),
        axis_(scan.axis),
        index_(std::move(index)),
        op_(ops::combiner_named(scan.combine)),
        identity_(identity_of(op_, accumulator_of(x.dtype()))),
        begin_(b.let_index("begin", index_[axis_] * part_length, x.dim(axis_))),
        length_(b.let_index("length", min(x.dim(axis_) - begin_, part_length), part_length + 1)) {}

  Expr total() const {
    return combine_all(length_, [&](const Expr& k) { return element(k); });
  }

  /// Of the parts before this one, given the total of each.
  Expr total_before(const te::Tensor& totals) const {
    return combine_all(index_[axis_],
                       [&](const Expr& k) { return te::inline_reads(totals(with_entry(index_, axis_, k))); });
  }
  const Expr& identity() const { return identity_; }

  /// Goes a tile at a time. A tile passes through shared memory, so that neighbouring threads read and write
  /// neighbouring elements, and yet each scans a stretch of its own.
  void scan(const Expr& start, const Expr& out) const {
    int64_t size = b_.threads() * scanned_by_a_thread;
    Expr tile = block_array(b_, "tile", identity_->dtype, size), carry = b_.local("carry", start);
    b_.loop("tile", ceil_div(length_, size), [&](const Expr& number) {
      Expr first = number * size, own = b_.thread() * scanned_by_a_thread;
      b_.barrier();
      take_turns(b_, size, [&](const Expr& i) {
        b_.store(tile, i, if_then_else(first + i < length_, element(first + i), identity_));
      });
      b_.barrier();
      Exprs running = {b_.let("running", load(tile, own))};
      for (int64_t i = 1; i < scanned_by_a_thread; ++i)
        running.push_back(b_.let("running", combined(running.back(), load(tile, own + i))));
      Expr before = b_.let("before", combined(carry, total_of_earlier_threads(running.back())));
      for (int64_t i = 0; i < scanned_by_a_thread; ++i) b_.store(tile, own + i, combined(before, running[i]));
      b_.barrier();
      b_.assign(carry, load(tile, size - 1));
      take_turns(b_, size, [&](const Expr& i) {
        b_.store(out, flatten(place_of(first + i), x_.shape()), cast(out->dtype, load(tile, i)),
                 first + i < length_);
      });
    });
  }

 private:
  Exprs place_of(const Expr& k) const { return with_entry(index_, axis_, begin_ + k); }
  Expr element(const Expr& k) const { return cast(identity_->dtype, te::inline_reads(x_(place_of(k)))); }
  Expr combined(const Expr& left, const Expr& right) const { return apply(op_, {left, right}); }

  Expr combine_all(const Expr& count, const std::function<Expr(const Expr&)>& term) const {
    Expr total = b_.local("total", identity_);
    take_turns(b_, count, [&](const Expr& k) { b_.assign(total, combined(total, term(k))); });
    all_reduce(b_, {b_.threads()}, {total},
               [&](const Exprs& left, const Exprs& right) { return Exprs{combined(left[0], right[0])}; });
    return total;
  }

  /// Hillis and Steele's scan. Its steps write the two halves of an array in turns, so one barrier serves
  /// each.
  Expr total_of_earlier_threads(const Expr& own) const {
    int64_t threads = b_.threads(), half = 0;
    Expr totals = block_array(b_, "totals", own->dtype, 2 * threads), total = b_.local("total", own);
    auto fetch = [&](int64_t distance) {
      half = threads - half;
      b_.store(totals, half + b_.thread(), total);
      b_.barrier();
      return select(distance <= b_.thread(), load(totals, half + max(b_.thread() - distance, 0)), identity_);
    };
    for (int64_t distance = 1; distance < threads; distance *= 2)
      b_.assign(total, combined(fetch(distance), total));
    return fetch(1);
  }

  loop::Builder& b_;
  te::Tensor x_;
  int64_t axis_;
  Exprs index_;  ///< Along the axis, it has the number of the part.
  arith::Op op_;
  Expr identity_, begin_, length_;
};

struct ScanStage : ops::Scan {
  Exprs part_length;  ///< One entry.
  static void fields(auto&& f) {
    Scan::fields(f);
    f("part_length", &ScanStage::part_length);
  }

  ir::TensorInfo infer(ir::TypeContext& ctx) const {
    ctx.require_length(part_length.size(), 1, "part_length");
    return Scan::infer(ctx);
  }

  Exprs parts_of(const Exprs& shape) const {
    return with_entry(shape, axis, part_length[0] == shape[axis] ? 1 : ceil_div(shape[axis], part_length[0]));
  }

  void for_each_part(loop::Builder& b, const te::Tensor& x,
                     const std::function<void(const ScanPart&, const Expr& number)>& body) const {
    Exprs parts = parts_of(x.shape());
    int64_t threads =
        power_of_two_above(ceil_div(part_length[0], scanned_by_a_thread), b.large(scanning_threads));
    for_each_block(b, product(parts), threads, [&](const Expr& block) {
      body(ScanPart(b, *this, x, place_in_grid(b, block, parts), part_length[0]), block);
    });
  }
};

struct TotalParts : ScanStage {
  static constexpr const char* name = "gpu.total_parts";

  ir::TensorInfo infer(ir::TypeContext& ctx) const {
    return {accumulator_of(ctx[0].dtype), parts_of(ScanStage::infer(ctx).shape)};
  }
  void emit(loop::Builder& b, const te::Tensors& x, const Expr& out) const {
    for_each_part(b, x[0], [&](const ScanPart& part, const Expr& number) {
      b.store(out, number, part.total(), eq(b.thread(), 0));
    });
  }
};

/// If a line has several parts, their totals are a second operand.
struct ScanParts : ScanStage {
  static constexpr const char* name = "gpu.scan_parts";

  void emit(loop::Builder& b, const te::Tensors& x, const Expr& out) const {
    for_each_part(b, x[0], [&](const ScanPart& part, const Expr& /*number*/) {
      part.scan(x.size() > 1 ? part.total_before(x[1]) : part.identity(), out);
    });
  }
};

FERRULE_OP(TotalParts, 1, 1);
FERRULE_OP(ScanParts, 1, 2);

}  // namespace

ops::Value scan_in_stages(const ops::Scan& scan, const ops::Value& x, const Target& target) {
  constexpr int64_t enough_threads = 1 << 14, enough_blocks = 1024, least_for_a_block = 128;
  const Expr& length = x.dim(scan.axis);
  int64_t lines = estimate(product(with_entry(x.shape(), scan.axis, 1))),
          tile = target.large(scanning_threads) * scanned_by_a_thread;
  if (is_true(length < target.large(least_for_a_block)) || lines > enough_threads) return call(scan, {x});

  int64_t most_parts = enough_blocks / std::max<int64_t>(lines, 1);
  if (most_parts < 2 || is_true(length <= 2 * tile)) return ops::call(ScanParts{{scan, {length}}}, {x});
  ScanStage stage{scan, {max(ceil_div(length, most_parts * tile), 1) * tile}};
  return ops::call(ScanParts{stage}, {x, ops::call(TotalParts{stage}, {x})});
}

}  // namespace ferrule::kernels::gpu
