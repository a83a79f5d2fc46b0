#include "kernels/cpu/toom_cook.h"

#include <cmath>
#include <numeric>

namespace ferrule::kernels {
namespace {

/// Where polynomials are evaluated, besides at infinity. None for a side that is not offered.
std::vector<double> finite_points(int64_t side) {
  if (side == 4) return {0, 1, -1};
  if (side == 6)
    return {0, 0.75, -0.75, 1.5, -1.5};  // Points on both sides of 1 give less error than 1 and 2.
  if (side == 8) return {0, 1, -1, 0.5, -0.5, 2, -2};
  return {};
}

}  // namespace

bool ToomCook::offers(int64_t side) { return side == 1 || !finite_points(side).empty(); }

ToomCook::ToomCook(int64_t tile, int64_t taps) : output(tile) {
  std::vector<double> points = finite_points(tile + taps - 1);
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
    weights.push_back(map(iota(0, taps), [&](int64_t k) { return scale * power(k, taps - 1); }));
    for (int64_t i = 0; i < tile; ++i) output[i].push_back(power(i, tile - 1));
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

arith::Exprs PatchTransform::elements() const {
  arith::Exprs all;
  for (size_t row = 0; row < down.size() * across.size(); ++row) {
    for (double a : down[row / across.size()]) {
      for (double b : across[row % across.size()]) all.push_back(arith::real(DType::F32, a * b));
    }
  }
  return all;
}

arith::Expr PatchTransform::component(
    const arith::Expr& number,
    const std::function<arith::Expr(const arith::Expr&, const arith::Expr&)>& patch) const {
  arith::Exprs sides = {std::ssize(down[0]), std::ssize(across[0])};
  te::Tensor factors =
      te::literal(DType::F32, concat({std::ssize(down) * std::ssize(across)}, sides), elements());
  return te::reduce(arith::Op::Add, sides,
                    [&](const te::Index& k) { return factors({number, k[0], k[1]}) * patch(k[0], k[1]); });
}

}  // namespace ferrule::kernels
