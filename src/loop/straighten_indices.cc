#include "arith/rewrite.h"
#include "loop/passes.h"
#include "support/lists.h"

namespace ferrule::loop {
namespace {

using arith::Op;

/// Rewrites vectors of indices on the assumption that no lane wraps or is clamped.
class Straightener {
 public:
  Expr straightened(const Expr& index) {
    return rewrite(index, [this](const Expr& e) {
      if (e->lanes == 1 || !is_index(e) || e->args.size() != 2) return e;
      if (e->op == Op::FloorDiv || e->op == Op::FloorMod) return without_wrapping(e);
      return e->op == Op::Min || e->op == Op::Max ? without_clamping(e) : e;
    });
  }

  const Expr& assumption() const { return assumption_; }

 private:
  Expr without_wrapping(const Expr& e) {
    std::optional<arith::Linear> line = along_lanes(e->args[0], e->lanes);
    const Expr& period = e->args[1];
    if (!line || !is_unit(line->stride) || period->lanes > 1 || is_true(period < 2 * e->lanes)) return e;
    assumption_ = assumption_ && eq(line->stride, 1) && line->base % period + e->lanes <= period;
    return e->op == Op::FloorDiv ? line->base / period : line->base % period + arith::lane_index(e->lanes);
  }

  /// The operand that rises along the lanes is the position, and the other is its limit or its mirror image.
  Expr without_clamping(const Expr& e) {
    std::optional<arith::Linear> first = along_lanes(e->args[0], e->lanes),
                                 second = along_lanes(e->args[1], e->lanes);
    if (!first || !second || (first->stride == 1) == (second->stride == 1)) return e;
    const Expr &position = e->args[first->stride == 1 ? 0 : 1], &other = e->args[first->stride == 1 ? 1 : 0];
    Expr is_chosen = e->op == Op::Min ? position <= other : other <= position;
    for (int lane : {0, e->lanes - 1})
      assumption_ = assumption_ && substitute(is_chosen, arith::lane_index(e->lanes), lane);
    return position;
  }

  Expr assumption_ = arith::boolean(true);
};

/// For a load, or a comparison of indices.
Expr with_straight_case(const Expr& e) {
  bool compares = (e->op == Op::Le || e->op == Op::Eq) && std::ranges::all_of(e->args, arith::is_index);
  if (e->lanes == 1 || (!compares && e->op != Op::Load)) return e;
  Straightener straightener;
  Expr straight = with_args(e, map(e->args, [&](const Expr& arg) { return straightener.straightened(arg); }));
  if (straight == e) return e;
  // A case that is the same in all lanes would leave the choice with no width of its own.
  Expr choice = if_then_else(straightener.assumption(), straight, e);
  return choice->lanes == e->lanes ? choice : e;
}

}  // namespace

void straighten_indices(Kernel& kernel) {
  if (kernel.on_gpu) return;
  transform_exprs(kernel.body,
                  [](const Expr& e) { return is_index(e) ? e : rewrite(e, with_straight_case); });
}

}  // namespace ferrule::loop
