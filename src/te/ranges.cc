#include "te/ranges.h"

#include "arith/rewrite.h"
#include "te/operation.h"

namespace ferrule::te {
namespace {

using arith::Op;
using MaybeRange = std::optional<Range>;

MaybeRange unite(const MaybeRange& a, const MaybeRange& b) {
  if (!a || !b || !is_invariant(b->start - a->start)) return std::nullopt;
  Expr shift = b->start - a->start, below = min(shift, 0);
  return Range{a->start + below, max(a->width, shift + b->width) - below};
}

MaybeRange multiply(Range a, Range b) {
  if (a.width == 0) std::swap(a, b);
  if (a.width == 0) return Range{a.start * b.start, 0};
  if (b.width != 0 || !is_invariant(b.start)) return std::nullopt;
  if (is_true(b.start >= 0)) return Range{a.start * b.start, a.width * b.start};
  if (is_true(b.start <= 0)) return Range{(a.start + a.width) * b.start, -a.width * b.start};
  return std::nullopt;
}

class RangeFinder {
 public:
  explicit RangeFinder(const Exprs& varying) : varying_(varying) {}

  MaybeRange find(const Expr& e) {
    if (auto known = known_.find(e); known != known_.end()) return known->second;
    return known_[e] = compute(e);
  }

 private:
  MaybeRange compute(const Expr& e) {
    const Exprs& x = e->args;
    if (!is_index(e)) return std::nullopt;
    if (e->op == Op::Checked) return find(x[0]);
    if (find_all(e, Op::Checked).empty() &&
        std::ranges::none_of(varying_, [&](const Expr& var) { return mentions(e, var); }))
      return Range{e, 0};
    switch (e->op) {
      case Op::Var: return is_invariant(e->extent) ? MaybeRange({0, e->extent - 1}) : std::nullopt;
      case Op::Select:
      case Op::If: return unite(find(x[1]), find(x[2]));
      case Op::FloorDiv:
      case Op::FloorMod: return divide(e->op, find(x[0]), x[1]);
      case Op::Add:
      case Op::Mul:
      case Op::Min:
      case Op::Max: break;
      default: return std::nullopt;
    }
    MaybeRange all = find(x[0]);
    for (size_t i = 1; i < x.size() && all; ++i) {
      MaybeRange next = find(x[i]);
      if (!next) return std::nullopt;
      all = e->op == Op::Mul
                ? multiply(*all, *next)
                : Range{apply(e->op, {all->start, next->start}),
                        e->op == Op::Add ? all->width + next->width : max(all->width, next->width)};
    }
    return all;
  }

  static MaybeRange divide(Op op, const MaybeRange& x, const Expr& divisor) {
    if (!is_invariant(divisor) || divisor->bounds.lo < 0) return std::nullopt;
    if (op == Op::FloorMod) return Range{0, divisor - 1};
    if (!x) return std::nullopt;
    Expr start = x->start / divisor, exact = (x->start + x->width) / divisor - start;
    return Range{start, is_invariant(exact) ? exact : ceil_div(x->width, divisor)};
  }

  const Exprs& varying_;
  std::unordered_map<Expr, MaybeRange> known_;
};

}  // namespace

std::optional<Range> range_of(const Exprs& indices, const Exprs& varying) {
  RangeFinder finder(varying);
  MaybeRange all = indices.empty() ? Range{0, -1} : finder.find(indices[0]);
  for (const Expr& index : indices) all = unite(all, finder.find(index));
  return all && is_index(all->start) && is_invariant(all->width) ? all : std::nullopt;
}

bool lie_apart(const Exprs& elements, const Expr& loop, const Exprs& inner) {
  if (elements.empty() || loop->extent == 1) return true;
  return std::ranges::any_of(iota(0, std::ssize(elements[0]->args)), [&](int64_t axis) {
    MaybeRange range = range_of(map(elements, [&](const Expr& e) { return e->args[axis]; }), inner);
    std::optional<arith::Linear> line = range ? linear_in(range->start, loop) : std::nullopt;
    return line && is_true(range->width < max(line->stride, -line->stride));
  });
}

}  // namespace ferrule::te
