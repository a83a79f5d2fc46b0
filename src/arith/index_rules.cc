// A divisor that cannot be negative is taken to be positive: it is zero only for an empty tensor, where no
// element is indexed.

#include "arith/index_rules.h"

#include <numeric>

#include "arith/intern.h"
#include "arith/polynomial.h"
#include "support/hash.h"

namespace ferrule::arith {
namespace {

using Term = Polynomial::Term;

bool lies_below(const Polynomial& x, const Polynomial& limit) {
  return prove_nonnegative(x) && prove_nonnegative(limit - x - 1);
}

/// Like `divide`, but also leaves the constant term in [0, divisor).
Polynomial::Division divide_by_constant(const Polynomial& x, int64_t divisor) {
  auto [quotient, remainder] = x.divide(divisor);
  int64_t carry = floor_div(remainder.constant_term(), divisor);
  return {quotient + carry, remainder - carry * divisor};
}

Expr divide_atom(Op op, const Polynomial& x, const Expr& divisor) {
  return intern({.op = op, .args = {x.to_expr(), divisor}});
}

/// `x / d` or `x % d` for a constant d > 1 that divides no term of x.
Polynomial reduced_by_constant(Op op, const Polynomial& x, int64_t d) {
  bool is_div = op == Op::FloorDiv;
  Interval bounds = x.bounds();
  if (int64_t q = floor_div(bounds.lo, d); q == floor_div(bounds.hi, d))
    return is_div ? Polynomial(q) : x - q * d;

  // (g * a + b) / (g * c) is a / c when 0 <= b < g.
  for (const Term& term : x.terms()) {
    int64_t g = std::gcd(term.coefficient, d);
    if (g == 1 || term.atoms.empty()) continue;
    auto [a, b] = divide_by_constant(x, g);
    if (!lies_below(b, g)) continue;
    Polynomial inner = apply(op, {a.to_expr(), d / g});
    return is_div ? inner : inner * g + b;
  }

  // (y / c + k) / d is (y + c * k) / (c * d), and (y % c + k) % d is (y + k) % d when d divides c.
  Expr varying = (x - x.constant_term()).to_expr();
  int64_t c = varying->op == op ? as_int(varying->args[1]).value_or(0) : 0;
  if (c > 0 && c < index_limit / d) {
    if (is_div) return (varying->args[0] + c * x.constant_term()) / (c * d);
    if (c % d == 0) return (varying->args[0] + x.constant_term()) % d;
  }
  return divide_atom(op, x, d);
}

Polynomial floor_division(Op op, const Polynomial& x, const Expr& divisor) {
  bool is_div = op == Op::FloorDiv;
  if (std::optional<int64_t> d = as_int(divisor)) {
    auto [quotient, remainder] = divide_by_constant(x, *d);
    Polynomial reduced = reduced_by_constant(op, remainder, *d);
    return is_div ? quotient + reduced : reduced;
  }
  if (lies_below(x, divisor)) return is_div ? Polynomial() : x;
  auto [quotient, remainder] = x.divide(divisor);
  if (remainder.terms().empty() || lies_below(remainder, divisor)) return is_div ? quotient : remainder;
  return divide_atom(op, x, divisor);
}

/// Rewrites `x / d * d + x % d` as `x`, wherever that gets rid of the division.
Polynomial rejoin(const Polynomial& sum) {
  Exprs divisions, remainders;
  for (const Term& term : sum.terms()) {
    for (const Expr& atom : term.atoms) {
      if (atom->op == Op::FloorDiv) divisions.push_back(atom);
      if (atom->op == Op::FloorMod) remainders.push_back(atom);
    }
  }
  if (divisions.empty()) return sum;
  for (const Expr& remainder : remainders) {
    const Expr &x = remainder->args[0], &d = remainder->args[1];
    Polynomial quotient = x / d;
    auto [factor, rest] = sum.split(remainder);
    Polynomial joined = rest + factor * (Polynomial(x) - quotient * d);
    for (const Expr& division : divisions) {
      bool cancelled =
          !quotient.split(division).factor.terms().empty() && joined.split(division).factor.terms().empty();
      if (cancelled && joined.valid()) return rejoin(joined);
    }
  }
  return sum;
}

/// `a <= b`, with the variables' positive terms and negative terms on opposite sides.
Expr compare(Op op, const Polynomial& difference) {
  std::vector<Term> left, right;
  for (const Term& term : difference.terms()) {
    if (term.coefficient < 0) left.push_back({-term.coefficient, term.atoms});
    if (term.coefficient > 0) right.push_back(term);
  }
  Exprs sides = {Polynomial(left).to_expr(), Polynomial(right).to_expr()};
  if (op == Op::Eq && precedes(sides[0], sides[1])) std::swap(sides[0], sides[1]);
  return intern({.op = op, .dtype = DType::Bool, .args = sides});
}

std::optional<Expr> simplify_comparison(Op op, const Expr& a, const Expr& b) {
  Polynomial slack = Polynomial(b) - a - (op == Op::Lt ? 1 : 0);
  if (!slack.valid()) return std::nullopt;
  if (prove_nonnegative(Polynomial(-1) - slack)) return boolean(false);
  if (op != Op::Eq) return prove_nonnegative(slack) ? boolean(true) : compare(Op::Le, slack);
  if (slack.terms().empty()) return boolean(true);
  return prove_nonnegative(slack - 1) ? boolean(false) : compare(Op::Eq, slack);
}

Expr simplify_extreme(Op op, Expr a, Expr b) {
  if (prove_nonnegative(Polynomial(b) - a)) return op == Op::Min ? a : b;
  if (prove_nonnegative(Polynomial(a) - b)) return op == Op::Min ? b : a;
  if (precedes(a, b)) std::swap(a, b);
  return intern({.op = op, .args = {a, b}});
}

std::optional<Expr> apply_rules(Op op, const Exprs& args) {
  Polynomial result;
  switch (op) {
    case Op::Add:
      for (const Expr& term : args) result = result + term;
      result = rejoin(result);
      break;
    case Op::Mul:
      result = 1;
      for (const Expr& factor : args) result = result * factor;
      break;
    case Op::Sub: result = rejoin(Polynomial(args[0]) - args[1]); break;
    case Op::Neg: result = Polynomial() - args[0]; break;
    case Op::Fma: return args[0] * args[1] + args[2];
    case Op::Abs: return max(args[0], -args[0]);
    case Op::Div:
    case Op::Rem:
      if (args[0]->bounds.lo < 0 || args[1]->bounds.lo < 0) return std::nullopt;
      return op == Op::Div ? args[0] / args[1] : args[0] % args[1];
    case Op::FloorDiv:
    case Op::FloorMod:
      if (args[1]->bounds.lo < 0 || args[1]->bounds.hi == 0) return std::nullopt;
      result = floor_division(op, args[0], args[1]);
      break;
    case Op::Min:
    case Op::Max: return simplify_extreme(op, args[0], args[1]);
    case Op::Eq:
    case Op::Lt:
    case Op::Le: return simplify_comparison(op, args[0], args[1]);
    default: return std::nullopt;
  }
  if (!result.valid()) return std::nullopt;
  return result.to_expr();
}

}  // namespace

// Open sizes meet in the same few ways at every layer, and in every step of an unrolled loop.
std::optional<Expr> simplify_index(Op op, const Exprs& args) {
  if (args.size() != 2) return apply_rules(op, args);
  struct Recent {
    Op op;
    Expr a, b;
    std::optional<Expr> result;
  };
  thread_local std::vector<Recent> recent(4096);
  Recent& slot = recent[hash_combine(hash_combine(args[0]->hash, args[1]->hash), static_cast<uint64_t>(op)) %
                        recent.size()];
  if (slot.op != op || slot.a != args[0] || slot.b != args[1])
    slot = {op, args[0], args[1], apply_rules(op, args)};
  return slot.result;
}

}  // namespace ferrule::arith
