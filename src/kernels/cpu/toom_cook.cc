#include "kernels/cpu/toom_cook.h"

#include <cmath>
#include <numeric>
#include <utility>

namespace ferrule::kernels {
namespace {

/// Where polynomials are evaluated, besides at infinity. None for a side that is not offered.
std::vector<double> finite_points(int64_t side, bool is_exact) {
  if (side == 4) return {0, 1, -1};
  if (is_exact && side == 5) return {0, 1, -1, 2};
  if (is_exact) return side == 6 ? std::vector<double>{0, 1, -1, 2, -2} : std::vector<double>();
  if (side == 6)
    return {0, 0.75, -0.75, 1.5, -1.5};  // Points on both sides of 1 give less error than 1 and 2.
  if (side == 8) return {0, 1, -1, 0.5, -0.5, 2, -2};
  return {};
}

using Row = std::vector<double>;

/// Undefined if all the factors are 0.
arith::Expr weighted_sum(const Row& factors, const arith::Exprs& terms) {
  // Starting from a factor of 1 saves a product.
  auto one = static_cast<size_t>(std::ranges::find(factors, 1.0) - factors.begin());
  arith::Expr sum = one < factors.size() ? terms[one] : arith::Expr();
  for (size_t i = 0; i < terms.size(); ++i) {
    if (i == one || factors[i] == 0) continue;
    arith::Expr factor = like(terms[i], factors[i]);
    sum = !sum.defined()     ? terms[i] * factor
          : factors[i] == 1  ? sum + terms[i]
          : factors[i] == -1 ? sum - terms[i]
                             : fma(terms[i], factor, sum);
  }
  return sum;
}

bool are_mirrored(const Row& a, const Row& b) {
  return a != b && std::ranges::equal(a, b, [](double x, double y) { return std::abs(x) == std::abs(y); });
}

/// Where two columns differ only in their signs, each row needs just the sum of their terms, or the
/// difference.
void pair_columns(Matrix& m, arith::Exprs& terms) {
  auto column = [&](size_t j) { return map(m, [&](const Row& row) { return row[j]; }); };
  for (size_t j = 0; j + 1 < terms.size(); ++j) {
    if (m.size() == 1 || !are_mirrored(column(j), column(j + 1))) continue;
    std::tie(terms[j], terms[j + 1]) = std::pair(terms[j] + terms[j + 1], terms[j] - terms[j + 1]);
    for (Row& row : m)
      std::tie(row[j], row[j + 1]) = std::pair((row[j] + row[j + 1]) / 2, (row[j] - row[j + 1]) / 2);
  }
}

/// Two rows that differ only in their signs are an even part, plus and minus an odd one.
arith::Exprs times_pair(const Row& a, const Row& b, const arith::Exprs& terms) {
  Row even, odd;
  double scale = HUGE_VAL;  // The least odd factor, which divides the others where they are whole numbers.
  for (size_t i = 0; i < a.size(); ++i) {
    even.push_back((a[i] + b[i]) / 2);
    odd.push_back((a[i] - b[i]) / 2);
    if (odd[i] != 0 && std::abs(odd[i]) < std::abs(scale)) scale = odd[i];
  }
  for (double& factor : odd) factor /= scale;
  arith::Exprs parts = {weighted_sum(even, terms), weighted_sum(odd, terms)};
  return {weighted_sum({1, scale}, parts), weighted_sum({1, -scale}, parts)};
}

}  // namespace

arith::Exprs times(Matrix m, arith::Exprs terms) {
  pair_columns(m, terms);
  arith::Exprs results;
  for (size_t i = 0; i < m.size(); i = results.size()) {
    bool is_pair = i + 1 < m.size() && are_mirrored(m[i], m[i + 1]);
    results = concat(results,
                     is_pair ? times_pair(m[i], m[i + 1], terms) : arith::Exprs{weighted_sum(m[i], terms)});
  }
  return results;
}

bool ToomCook::offers(int64_t side, bool is_exact) {
  return side == 1 || !finite_points(side, is_exact).empty();
}

ToomCook::ToomCook(int64_t tile, int64_t taps, bool is_exact) : output(tile) {
  std::vector<double> points = finite_points(tile + taps - 1, is_exact);
  Ints denominators;
  for (size_t j = 0; j <= points.size(); ++j) {
    bool is_finite = j < points.size();
    std::vector<double> roots(points.size() + 1);  // The polynomial that is 0 at every other point.
    roots[0] = 1;
    double scale = 1;
    for (size_t other = 0; other < points.size(); ++other) {
      if (other == j) continue;
      for (size_t k = roots.size(); k-- > 0;)
        roots[k] = (k > 0 ? roots[k - 1] : 0) - points[other] * roots[k];
      if (is_finite) scale /= points[j] - points[other];
    }
    auto power = [&](int64_t exponent, int64_t highest) {
      return is_finite ? std::pow(points[j], exponent) : exponent == highest ? 1.0 : 0.0;
    };
    input.push_back(roots);
    if (is_exact)
      divisor = std::lcm(divisor, denominators.emplace_back(std::lround(1 / std::exchange(scale, 1))));
    weights.push_back(map(iota(0, taps), [&](int64_t k) { return scale * power(k, taps - 1); }));
    for (int64_t i = 0; i < tile; ++i) output[i].push_back(power(i, tile - 1));
  }
  for (size_t j = 0; j < denominators.size(); ++j) {
    int64_t share = divisor / denominators[j];
    for (std::vector<double>& row : output) row[j] *= static_cast<double>(share);
  }
}

double ToomCook::gain() const {
  auto energy = [](const std::vector<double>& row) {
    return std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
  };
  double total = 0;
  for (size_t j = 0; j < input.size(); ++j) total += energy(input[j]) * energy(weights[j]);
  return total / static_cast<double>(weights[0].size());
}

arith::Exprs PatchTransform::elements(DType dtype) const {
  arith::Exprs all;
  for (size_t row = 0; row < down.size() * across.size(); ++row) {
    for (double a : down[row / across.size()]) {
      for (double b : across[row % across.size()]) all.push_back(arith::real(dtype, a * b));
    }
  }
  return all;
}

arith::Exprs PatchTransform::take_out_scales(DType dtype) {
  auto take_out = [](Matrix& m) {
    Matrix scales;
    for (Row& row : m) {
      double first = *std::ranges::find_if(row, [](double factor) { return factor != 0; });
      for (double& factor : row) factor /= first;
      scales.push_back({first});
    }
    return scales;
  };
  return PatchTransform{take_out(down), take_out(across)}.elements(dtype);
}

int64_t PatchTransform::reach(const arith::Interval& range) const {
  arith::Exprs factors = elements(DType::I64);
  size_t length = down[0].size() * across[0].size();
  int64_t most = 0;
  for (size_t first = 0; first < factors.size(); first += length) {
    int64_t low = 0, high = 0;
    for (const arith::Expr& factor : std::span(factors).subspan(first, length)) {
      low += std::min(factor->value * range.lo, factor->value * range.hi);
      high += std::max(factor->value * range.lo, factor->value * range.hi);
    }
    most = std::max({most, -low, high});
  }
  return most;
}

arith::Expr PatchTransform::component(
    DType dtype, const arith::Expr& number,
    const std::function<arith::Expr(const arith::Expr&, const arith::Expr&)>& patch) const {
  arith::Exprs sides = {std::ssize(down[0]), std::ssize(across[0])};
  te::Tensor factors =
      te::literal(dtype, concat({std::ssize(down) * std::ssize(across)}, sides), elements(dtype));
  return te::reduce(arith::Op::Add, sides,
                    [&](const te::Index& k) { return factors({number, k[0], k[1]}) * patch(k[0], k[1]); });
}

}  // namespace ferrule::kernels
