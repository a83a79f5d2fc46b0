#include "arith/rewrite.h"

#include <ranges>
#include <unordered_set>

#include "support/error.h"
#include "support/lists.h"

namespace ferrule::arith {
namespace {

/// What is older than `oldest` is left as it is.
Expr rewrite_memoized(const Expr& e, Substitution& done, const std::function<Expr(const Expr&)>& change,
                      int64_t oldest) {
  if (e->newest < oldest) return e;
  if (auto known = done.find(e); known != done.end()) return known->second;
  Expr result = with_args(
      e, map(e->args, [&](const Expr& arg) { return rewrite_memoized(arg, done, change, oldest); }));
  if (change) result = change(result);
  done.emplace(e, result);
  return result;
}

}  // namespace

void visit(const Expr& e, const std::function<bool(const Expr&)>& enter) {
  std::unordered_set<const Node*> seen;
  std::vector<const Expr*> pending = {&e};
  while (!pending.empty()) {
    const Expr& next = *pending.back();
    pending.pop_back();
    if (!seen.insert(&*next).second || !enter(next)) continue;
    for (const Expr& arg : std::views::reverse(next->args)) pending.push_back(&arg);
  }
}

Exprs find_all(const Expr& e, Op op) {
  Exprs found;
  visit(e, [&](const Expr& part) {
    if (part->op == op) found.push_back(part);
    return true;
  });
  return found;
}

bool mentions(const Expr& e, const Expr& part) {
  bool found = false;
  visit(e, [&](const Expr& next) {
    found = found || next == part;
    return !found && next->newest >= part->newest;
  });
  return found;
}

Expr rewrite(const Expr& e, const std::function<Expr(const Expr&)>& change) {
  Substitution done;
  return rewrite_memoized(e, done, change, INT64_MIN);
}

Expr substitute(const Expr& e, Substitution replacements) {
  int64_t oldest = INT64_MAX;
  for (const auto& [from, to] : replacements) oldest = std::min(oldest, from->newest);
  return rewrite_memoized(e, replacements, nullptr, oldest);
}

Exprs substitute(const Exprs& list, const Substitution& replacements) {
  return map(list, [&](const Expr& e) { return substitute(e, replacements); });
}

Substitution pair_up(const Exprs& from, const Exprs& to) {
  FERRULE_ASSERT(from.size() == to.size());
  Substitution pairs;
  for (size_t i = 0; i < from.size(); ++i) {
    if (!is_const(from[i])) pairs.emplace(from[i], to[i]);
  }
  return pairs;
}

std::optional<Linear> linear_in(const Expr& index, const Expr& var) {
  if (!mentions(index, var)) return Linear{index, 0};
  if (!is_index(index)) return std::nullopt;
  Linear line{0, 0};
  for (const Expr& term : index->op == Op::Add ? index->args : Exprs{index}) {
    Exprs factors = term->op == Op::Mul ? term->args : Exprs{term};
    size_t degree = std::erase(factors, var);
    Expr rest = product(factors);
    if (degree > 1 || mentions(rest, var)) return std::nullopt;
    Expr& side = degree == 1 ? line.stride : line.base;
    side = side + rest;
  }
  return line;
}

std::optional<std::vector<int64_t>> constant_lanes(const Expr& indices) {
  std::vector<int64_t> values;
  for (int lane = 0; lane < indices->lanes; ++lane) {
    std::optional<int64_t> value = as_int(substitute(indices, lane_index(indices->lanes), lane));
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

int64_t estimate(const Expr& size) {
  constexpr int64_t typical = 128;
  Expr guess =
      rewrite(size, [](const Expr& e) { return e->op == Op::Var && is_index(e) ? Expr(typical) : e; });
  return std::clamp<int64_t>(as_int(guess).value_or(typical), 0, int64_t{1} << 40);
}

Expr flatten(const Exprs& index, const Exprs& shape) {
  FERRULE_ASSERT(index.size() == shape.size());
  Expr offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + index[axis];
  return offset;
}

Exprs unflatten(Expr offset, const Exprs& shape) {
  Exprs index(shape.size(), 0);
  // The outermost axis that is not 1 takes what is left, with no remainder to compute.
  auto outermost = std::ranges::find_if(shape, [](const Expr& size) { return size != 1; }) - shape.begin();
  for (int64_t axis = std::ssize(shape) - 1; axis >= outermost; --axis) {
    index[axis] = axis == outermost ? offset : offset % shape[axis];
    offset = offset / shape[axis];
  }
  return index;
}

std::optional<Linear> along_lanes(const Expr& index, int lanes) {
  std::optional<Linear> line = linear_in(index, lane_index(lanes));
  return line && line->base->lanes == 1 && line->stride->lanes == 1 ? line : std::nullopt;
}

}  // namespace ferrule::arith
