#include "te/contraction.h"

#include <fmt/format.h>

namespace ferrule::te {

std::optional<Contraction> as_contraction(const Formula& formula) {
  using arith::Op;
  constexpr size_t letters = 26;
  const Expr& term = formula.terms[0];
  Exprs axes = concat(formula.axes, formula.reduction_axes()), unused = axes;
  if (!formula.reduction || formula.reduction->reducer.plain() != Op::Add ||
      !is_true(formula.reduction->condition) || !is_float(term->dtype) || is_half(term->dtype) ||
      term->op != Op::Mul || term->args.size() != 2 || axes.size() > letters)
    return std::nullopt;
  auto spelt = [&](const Exprs& index) {
    std::string text;
    for (const Expr& axis : index)
      text += static_cast<char>('a' + (std::ranges::find(axes, axis) - axes.begin()));
    return text;
  };
  Contraction found;
  for (const Expr& factor : term->args) {
    if (factor->op != Op::Read) return std::nullopt;
    const Tensor& tensor = found.factors.emplace_back(Tensor::read_by(factor));
    for (int64_t i = 0; i < tensor.rank(); ++i) {
      const Expr& axis = factor->args[i];
      if (!contains(axes, axis) || axis->extent != tensor.dim(i) ||
          std::ranges::count(factor->args, axis) > 1)
        return std::nullopt;
      std::erase(unused, axis);
    }
  }
  found.equation =
      fmt::format("{},{}->{}", spelt(term->args[0]->args), spelt(term->args[1]->args), spelt(formula.axes));
  return unused.empty() ? std::optional(found) : std::nullopt;
}

}  // namespace ferrule::te
