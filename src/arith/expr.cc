#include "arith/expr.h"

#include <algorithm>

#include "arith/fold.h"
#include "arith/index_rules.h"
#include "arith/intern.h"
#include "support/error.h"
#include "support/lists.h"

namespace ferrule::arith {
namespace {

bool is_comparison(Op op) { return op == Op::Eq || op == Op::Lt || op == Op::Le; }
bool is_choice(Op op) { return op == Op::Select || op == Op::If; }

/// Identities that hold for data too, NaN and signed zero included.
std::optional<Expr> simplify_data(Op op, const Exprs& args) {
  const Expr &a = args.front(), &b = args.back();
  auto is = [](const Expr& e, double value) { return as_real(e) == value; };
  switch (op) {
    case Op::Add:
      if (is_float(a->dtype)) break;  // -0 + 0 is not -0.
      if (is(a, 0) || is(b, 0)) return is(a, 0) ? b : a;
      break;
    case Op::Mul:
      if (is(a, 1) || is(b, 1)) return is(a, 1) ? b : a;
      break;
    case Op::Div:
      if (is(b, 1)) return a;
      break;
    case Op::Min:
    case Op::Max:
      if (a == b || b == identity_of(op, a->dtype)) return a;
      if (a == identity_of(op, a->dtype)) return b;
      if (a->bounds.hi <= b->bounds.lo) return op == Op::Min ? a : b;
      if (b->bounds.hi <= a->bounds.lo) return op == Op::Min ? b : a;
      break;
    case Op::Not:
      if (a->op == Op::Not) return a->args[0];
      if (a->op == Op::Le && is_index(a->args[0])) return a->args[1] < a->args[0];
      break;
    case Op::And:
    case Op::Or:
      if (a == b) return a;
      if (a->dtype != DType::Bool) break;
      if (is_const(a)) return is_true(a) == (op == Op::And) ? b : a;
      if (is_const(b)) return is_true(b) == (op == Op::And) ? a : b;
      break;
    case Op::Select:
    case Op::If:
      if (is_const(a)) return is_true(a) ? args[1] : b;
      if (args[1] == b) return b;
      // Where x == y, either serves.
      if (a->op == Op::Eq && is_index(b) && contains(a->args, args[1]) && contains(a->args, b)) return b;
      break;
    default: break;
  }
  return std::nullopt;
}

}  // namespace

Expr apply(Op op, Exprs args) {
  auto values = args.begin() + (is_choice(op) ? 1 : 0);
  auto typed =
      std::find_if(values, args.end(), [](const Expr& e) { return !is_const(e) || e->dtype != DType::I64; });
  DType dtype = typed == args.end() ? DType::I64 : (*typed)->dtype;
  for (auto value = values; value != args.end(); ++value) {
    if ((*value)->dtype == dtype) continue;
    FERRULE_ASSERT(is_const(*value) && (*value)->dtype == DType::I64);
    *value = cast(dtype, *value);
  }
  DType result = is_comparison(op) ? DType::Bool : dtype;

  bool variadic = (op == Op::Add || op == Op::Mul) && args.size() > 2;
  if (!variadic && !is_choice(op) && std::ranges::all_of(args, is_const)) {
    if (std::optional<Expr> folded = fold(op, result, args)) return *folded;
  }
  bool on_indices = std::ranges::all_of(args, is_index);
  if (on_indices) {
    if (std::optional<Expr> simple = simplify_index(op, args)) return *simple;
  }
  if (variadic) {
    Expr last = args.back();
    args.pop_back();
    return apply(op, {apply(op, std::move(args)), last});
  }
  if (std::optional<Expr> simple = simplify_data(op, args)) return *simple;
  // A sum or product that outgrew the canonical form may wrap.
  bool outgrown = on_indices && (op == Op::Add || op == Op::Sub || op == Op::Mul);
  return intern({.op = op, .dtype = result, .args = std::move(args), .opaque = outgrown});
}

Expr with_args(const Expr& e, Exprs args) {
  if (args == e->args) return e;
  switch (e->op) {
    case Op::Cast: return cast(e->dtype, args[0]);
    case Op::Bitcast: return bitcast(e->dtype, args[0]);
    case Op::Checked: return checked(args[0], args[1], e->value);
    case Op::Read: return read(e->payload, e->dtype, std::move(args));
    case Op::Reduce: return reduce(static_cast<Op>(e->value), args[0], sublist(args, 1, std::ssize(args)));
    case Op::ReduceLanes: return reduce_lanes(static_cast<Op>(e->value), args[0]);
    case Op::Shuffle: return shuffle(args[0], args[1], args[2]);
    case Op::Load: return load(args[0], args[1]);
    case Op::Dot: return dot(DotParts::of(e), args[0], args[1], args[2]);
    case Op::DotSquare: return dot_square(DotParts::of(e), args[0], args[1], args[2], args[3]);
    default: return apply(e->op, std::move(args));
  }
}

Expr cast(DType dtype, const Expr& e) {
  if (e->dtype == dtype) return e;
  if (is_const(e)) return fold(Op::Cast, dtype, {e}).value_or(e);
  return intern({.op = Op::Cast, .dtype = dtype, .args = {e}});
}

Expr bitcast(DType dtype, const Expr& e) {
  FERRULE_ASSERT(byte_size(dtype) == byte_size(e->dtype));
  if (e->dtype == dtype) return e;
  if (e->op == Op::Bitcast) return bitcast(dtype, e->args[0]);
  // Folding would lose a NaN's payload, so only a float's bits are taken here.
  if (is_const(e) && !is_float(dtype)) return fold(Op::Bitcast, dtype, {e}).value_or(e);
  return intern({.op = Op::Bitcast, .dtype = dtype, .args = {e}});
}

Expr checked(const Expr& index, const Expr& extent, int64_t status) {
  if (is_index(index) && is_true(0 <= index && index < extent)) return index;
  return intern({.op = Op::Checked, .args = {index, extent}, .value = status});
}

Expr read(std::shared_ptr<const void> tensor, DType dtype, Exprs index) {
  return intern({.op = Op::Read, .dtype = dtype, .args = std::move(index), .payload = std::move(tensor)});
}

Expr reduce(Op combine, const Expr& body, const Exprs& axes) {
  if (axes.empty()) return body;
  return intern({.op = Op::Reduce,
                 .dtype = body->dtype,
                 .args = concat({body}, axes),
                 .value = static_cast<int64_t>(combine)});
}

Expr reduce_lanes(Op combine, const Expr& vector) {
  if (vector->lanes == 1) return vector;
  return intern({.op = Op::ReduceLanes,
                 .dtype = vector->dtype,
                 .args = {vector},
                 .value = static_cast<int64_t>(combine)});
}

Expr shuffle(const Expr& a, const Expr& b, const Expr& places) {
  return intern({.op = Op::Shuffle, .dtype = a->dtype, .args = {a, b, places}});
}

Expr load(const Expr& buffer, const Expr& index) {
  return intern({.op = Op::Load, .dtype = buffer->dtype, .args = {buffer, index}});
}

DotParts DotParts::of(const Expr& dot) {
  auto byte = [&](int n) { return static_cast<DType>(dot->value >> (8 * n) & 0xFF); };
  return {byte(0), byte(1), byte(2)};
}

int64_t DotParts::encoded() const {
  auto byte = [](DType dtype, int n) { return static_cast<int64_t>(dtype) << (8 * n); };
  return byte(left, 0) | byte(right, 1) | byte(sum, 2);
}

Expr dot(DotParts parts, const Expr& a, const Expr& b, const Expr& sum) {
  auto is_word = [](const Expr& e) { return e->dtype == DType::I32 || e->op == Op::Load; };
  FERRULE_ASSERT(is_word(a) && is_word(b) && byte_size(sum->dtype) == 4);
  return intern({.op = Op::Dot, .dtype = sum->dtype, .args = {a, b, sum}, .value = parts.encoded()});
}

Expr dot_square(DotParts parts, const Expr& upper, const Expr& lower, const Expr& columns, const Expr& sums) {
  FERRULE_ASSERT(upper->op == Op::Load && lower->op == Op::Load && columns->op == Op::Load &&
                 sums->lanes == 4);
  return intern({.op = Op::DotSquare,
                 .dtype = sums->dtype,
                 .args = {upper, lower, columns, sums},
                 .value = parts.encoded()});
}

Expr product(const Exprs& factors) {
  return std::accumulate(factors.begin(), factors.end(), Expr(1), std::multiplies());
}

}  // namespace ferrule::arith
