// Proves inequalities by replacing one atom at a time with a symbolic bound on it, until intervals settle
// the matter. Intervals alone cannot see that `i < n` for `i` in [0, n).

#include <ranges>

#include "arith/polynomial.h"

namespace ferrule::arith {
namespace {

class Prover {
 public:
  bool nonnegative(const Polynomial& p) {
    Interval bounds = p.bounds();
    if (bounds.lo >= 0) return true;
    if (bounds.hi < 0 || !p.valid() || --fuel_ < 0) return false;
    // The newest atom goes first: bounds mention only older variables.
    for (const Polynomial::Term& term : std::views::reverse(p.terms())) {
      for (const Expr& atom : std::views::reverse(term.atoms)) {
        if (std::optional<bool> proved = eliminate(p, atom)) return *proved;
      }
    }
    return false;
  }

 private:
  /// Empty if there is no symbolic bound on `atom` to try.
  std::optional<bool> eliminate(const Polynomial& p, const Expr& atom) {
    if (atom->op == Op::Var && !atom->extent.defined()) return std::nullopt;
    Polynomial::Split parts = p.split(atom);
    const Polynomial &factor = parts.factor, &rest = parts.rest;
    bool increasing = factor.bounds().lo >= 0;  // Then the worst case is the atom's lower bound.
    if (!increasing && factor.bounds().hi > 0) return std::nullopt;
    auto at = [&](const Polynomial& bound) { return nonnegative(factor * bound + rest); };
    auto within = [&](const Expr& extent) -> std::optional<bool> {
      if (!is_index(extent)) return std::nullopt;
      return increasing ? at(0) : at(Polynomial(extent) - 1);
    };
    const Exprs& args = atom->args;
    switch (atom->op) {
      case Op::Lane: return within(atom->lanes);
      case Op::Var: return within(atom->extent);
      case Op::Checked: return within(args[1]);
      case Op::FloorMod: return args[1]->bounds.lo >= 0 ? within(args[1]) : std::nullopt;
      case Op::Min:
      case Op::Max:
        if (increasing == (atom->op == Op::Min)) return at(args[0]) && at(args[1]);
        return at(args[0]) || at(args[1]);
      case Op::Select: return at(args[1]) && at(args[2]);
      case Op::FloorDiv: {
        if (args[1]->bounds.lo < 0) return std::nullopt;
        // x - d + 1 <= d * (x / d) <= x. Scaling by d, and adding d - 1, keeps the sign of an integer.
        Polynomial x = args[0], d = args[1];
        if (increasing && atom->bounds.lo != INT64_MIN && at(atom->bounds.lo)) return true;
        return nonnegative(factor * (increasing ? x - d + 1 : x) + rest * d + d - 1);
      }
      default: return std::nullopt;
    }
  }

  int fuel_ = 48;
};

}  // namespace

bool prove_nonnegative(const Polynomial& p) { return Prover().nonnegative(p); }

}  // namespace ferrule::arith
