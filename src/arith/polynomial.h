#pragma once

#include "arith/expr.h"

namespace ferrule::arith {

/// The canonical form of an index expression: a sum of products of atoms, where an atom is anything but
/// a sum, a product or a constant. Terms are ordered from the oldest variable to the newest, so the
/// parts that belong to outer loops are added first and can be hoisted.
class Polynomial {
 public:
  struct Term {
    int64_t coefficient = 0;
    Exprs atoms;  ///< Sorted. Empty in the constant term.
  };

  Polynomial() = default;
  Polynomial(const Expr& index);  // NOLINT(google-explicit-constructor)
  Polynomial(int64_t constant);   // NOLINT(google-explicit-constructor)
  explicit Polynomial(std::vector<Term> terms);

  const std::vector<Term>& terms() const { return terms_; }
  int64_t constant_term() const;
  bool is_constant() const { return terms_.empty() || terms_[0].atoms.empty(); }
  /// False once a coefficient, the degree or the number of terms has grown past anything that indexing
  /// needs. Such a polynomial has no meaning, and neither has one computed from it.
  bool valid() const { return valid_; }
  Interval bounds() const;
  Expr to_expr() const;

  /// Splits into `atom * factor + rest`, taking `atom` out of each term once.
  struct Split;
  Split split(const Expr& atom) const;

  /// Finds `quotient * divisor + remainder` with as little as possible left in the remainder.
  struct Division;
  Division divide(const Polynomial& divisor) const;

  friend Polynomial operator+(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator-(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);

 private:
  std::vector<Term> terms_;
  bool valid_ = true;
};

struct Polynomial::Split {
  Polynomial factor, rest;
};

struct Polynomial::Division {
  Polynomial quotient, remainder;
};

/// A total order on expressions that does not depend on addresses.
bool precedes(const Expr& a, const Expr& b);

/// True only if `p >= 0` for every value of its variables.
bool prove_nonnegative(const Polynomial& p);

}  // namespace ferrule::arith
