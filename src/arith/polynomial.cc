#include "arith/polynomial.h"

#include <algorithm>

#include "arith/intern.h"
#include "support/lists.h"

namespace ferrule::arith {
namespace {

using Term = Polynomial::Term;

constexpr size_t max_terms = 256, max_degree = 16;

/// Compares the newest atoms first. The constant term goes last, where it can join an address.
bool term_precedes(const Term& a, const Term& b) {
  if (a.atoms.empty() || b.atoms.empty()) return b.atoms.empty() && !a.atoms.empty();
  return std::lexicographical_compare(a.atoms.rbegin(), a.atoms.rend(), b.atoms.rbegin(), b.atoms.rend(),
                                      precedes);
}

Term term_of(const Expr& e) {
  Term term{1, {}};
  for (const Expr& factor : e->op == Op::Mul ? e->args : Exprs{e}) {
    if (factor->bounds.lo == factor->bounds.hi) {
      term.coefficient *= factor->bounds.lo;
    } else {
      term.atoms.push_back(factor);
    }
  }
  return term;
}

/// `term / by`, if nothing is left over.
std::optional<Term> divide_exactly(Term term, const Term& by) {
  if (term.coefficient % by.coefficient != 0) return std::nullopt;
  term.coefficient /= by.coefficient;
  for (const Expr& atom : by.atoms) {
    auto at = std::ranges::find(term.atoms, atom);
    if (at == term.atoms.end()) return std::nullopt;
    term.atoms.erase(at);
  }
  return term;
}

Expr combine_operands(Op op, Exprs operands) {
  return operands.size() == 1 ? operands[0] : intern({.op = op, .args = std::move(operands)});
}

}  // namespace

bool precedes(const Expr& a, const Expr& b) {
  if (a == b) return false;
  auto key = [](const Expr& e) { return std::tuple(e->newest, e->op, e->dtype, e->value); };
  if (key(a) != key(b)) return key(a) < key(b);
  return std::ranges::lexicographical_compare(a->args, b->args, precedes);
}

Polynomial::Polynomial(int64_t constant) : Polynomial(std::vector<Term>{{constant, {}}}) {}

Polynomial::Polynomial(const Expr& index)
    : Polynomial(map(index->op == Op::Add ? index->args : Exprs{index}, term_of)) {}

Polynomial::Polynomial(std::vector<Term> terms) {
  std::ranges::sort(terms, term_precedes);
  for (Term& term : terms) {
    if (!terms_.empty() && terms_.back().atoms == term.atoms) {
      terms_.back().coefficient += term.coefficient;
    } else {
      terms_.push_back(std::move(term));
    }
  }
  std::erase_if(terms_, [](const Term& term) { return term.coefficient == 0; });
  valid_ = terms_.size() <= max_terms && std::ranges::all_of(terms_, [](const Term& term) {
             return term.coefficient <= index_limit && term.coefficient >= -index_limit &&
                    term.atoms.size() <= max_degree;
           });
  if (!valid_) terms_.clear();
}

int64_t Polynomial::constant_term() const {
  return !terms_.empty() && terms_.back().atoms.empty() ? terms_.back().coefficient : 0;
}

Interval Polynomial::bounds() const {
  if (!valid_) return {};
  Interval sum{0, 0};
  for (const Term& term : terms_) {
    Interval product{term.coefficient, term.coefficient};
    for (const Expr& atom : term.atoms) product = product * atom->bounds;
    sum = sum + product;
  }
  return sum;
}

Expr Polynomial::to_expr() const {
  if (terms_.empty()) return 0;
  return combine_operands(Op::Add, map(terms_, [](const Term& term) {
                            Exprs factors = term.atoms;
                            if (term.coefficient != 1 || factors.empty())
                              factors.emplace_back(term.coefficient);
                            return combine_operands(Op::Mul, std::move(factors));
                          }));
}

Polynomial::Split Polynomial::split(const Expr& atom) const {
  std::vector<Term> factor, rest;
  for (const Term& term : terms_) {
    std::optional<Term> without = divide_exactly(term, {1, {atom}});
    (without ? factor : rest).push_back(without.value_or(term));
  }
  return {Polynomial(std::move(factor)), Polynomial(std::move(rest))};
}

Polynomial::Division Polynomial::divide(const Polynomial& divisor) const {
  Division result{{}, *this};
  if (divisor.terms_.empty()) return result;
  const Term& lead =
      *std::ranges::max_element(divisor.terms_, {}, [](const Term& term) { return term.atoms.size(); });
  // Each round leaves only terms of lower order, or else the division is not going to come out.
  for (size_t round = 0; round < 4; ++round) {
    std::vector<Term> multiples;
    for (const Term& term : result.remainder.terms_) {
      if (std::optional<Term> multiple = divide_exactly(term, lead)) multiples.push_back(*multiple);
    }
    if (multiples.empty()) break;
    Polynomial step(std::move(multiples));
    result = {result.quotient + step, result.remainder - step * divisor};
  }
  return result.quotient.valid_ && result.remainder.valid_ ? result : Division{{}, *this};
}

Polynomial operator+(const Polynomial& a, const Polynomial& b) {
  Polynomial sum(concat(a.terms_, b.terms_));
  sum.valid_ = sum.valid_ && a.valid_ && b.valid_;
  return sum;
}

Polynomial operator-(const Polynomial& a, const Polynomial& b) {
  Polynomial negated = b;
  for (Term& term : negated.terms_) term.coefficient = -term.coefficient;
  return a + negated;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  std::vector<Term> terms;
  bool valid = a.valid_ && b.valid_ && a.terms_.size() * b.terms_.size() <= max_terms;
  for (const Term& x : a.terms_) {
    for (const Term& y : b.terms_) {
      Term term;
      valid = valid && !__builtin_mul_overflow(x.coefficient, y.coefficient, &term.coefficient) &&
              term.coefficient <= index_limit && term.coefficient >= -index_limit;
      if (!valid) break;
      std::ranges::merge(x.atoms, y.atoms, std::back_inserter(term.atoms), precedes);
      terms.push_back(std::move(term));
    }
  }
  Polynomial product(std::move(terms));
  product.valid_ = product.valid_ && valid;
  return product;
}

}  // namespace ferrule::arith
