#include <gtest/gtest.h>

#include <random>

#include "arith/print.h"
#include "arith/rewrite.h"
#include "ir/text/parse_scalar.h"

namespace ferrule::arith {
namespace {

TEST(Arith, IndicesHaveOneForm) {
  Expr n = size_var("n"), m = size_var("m");
  EXPECT_EQ((n + 1) * (m + 2) - 2 * n, m * n + m + 2);
  EXPECT_EQ((n + 2 - 3) / 2 + 1, (n + 1) / 2);
  EXPECT_EQ(n / 4 / 8, n / 32);
  EXPECT_EQ(n * m * 384 / (m * n * 32), 12);
  EXPECT_EQ(to_string(3 - 2 * m + n), "n - m * 2 + 3");
}

TEST(Arith, RangesOfVariablesRemoveDivisions) {
  Expr n = size_var("n"), i = index_var("i", 7), j = index_var("j", n + 1);
  EXPECT_EQ((i * (n + 1) + j) / (n + 1), i);
  EXPECT_EQ((i * (n + 1) + j) % (n + 1), j);
  EXPECT_EQ((j * 8 + lane_index(8)) / 32, j / 4);
  EXPECT_EQ(min(j, n), j);
  EXPECT_TRUE(is_true(j / 2 <= n));
  EXPECT_FALSE(is_const(j < n));
}

TEST(Arith, UnflatteningThenFlatteningCostsNothing) {
  Exprs shape = {size_var("b"), 12, size_var("s") + 1, 1, 32};
  Expr offset = index_var("offset", product(shape));
  EXPECT_EQ(flatten(unflatten(offset, shape), shape), offset);
}

TEST(Arith, DataIsLeftAlone) {
  Expr x = load(data_var("x", DType::I64), 0), y = load(data_var("y", DType::F32), 0);
  EXPECT_FALSE(is_const(x < x + 1));  // It may wrap.
  EXPECT_FALSE(is_const(eq(y, y)));   // It may be NaN.
  EXPECT_NE(y + 0, y);                // It may be -0.
  EXPECT_FALSE(is_const(y * 0));
}

/// Builds a random index expression, and beside it computes its value in plain integers.
class RandomIndex {
 public:
  explicit RandomIndex(unsigned seed) : random_(seed) {
    for (const char* name : {"n", "m"}) add(size_var(name), between(1, 9));
    for (size_t size : {0U, 1U})
      add(index_var("i", leaves_[size].first), between(0, leaves_[size].second - 1));
    for (int64_t extent : {4, 24}) add(index_var("k", extent), between(0, extent - 1));
  }

  std::pair<Expr, int64_t> build(int depth) {
    if (depth == 0) {
      int64_t constant = between(-3, 8);
      return between(0, 2) == 0 ? std::pair(Expr(constant), constant)
                                : leaves_[between(0, std::ssize(leaves_) - 1)];
    }
    auto [a, x] = build(depth - 1);
    auto [b, y] = build(static_cast<int>(between(0, depth - 1)));
    auto [d, z] = divisor();
    auto quotient = static_cast<int64_t>(std::floor(static_cast<double>(x) / static_cast<double>(z)));
    switch (between(0, 10)) {
      case 0: return {a + b, x + y};
      case 1: return {a - b, x - y};
      case 2: return {a * d + b, x * z + y};
      case 3: return {a / d, quotient};
      case 4: return {a % d, x - quotient * z};
      case 5: return {a / d * d + b + a % d, x + y};
      case 6: return {min(a, b), std::min(x, y)};
      case 7: return {max(a, b), std::max(x, y)};
      case 8: return {select(a < b, d, b), x < y ? z : y};
      case 9: return {select(!(a <= b) || eq(a, d), a, 1), x > y || x == z ? x : 1};
      default: return {apply(Op::Div, {a, d}), x / z};
    }
  }

  Substitution values;

 private:
  int64_t between(int64_t lo, int64_t hi) { return std::uniform_int_distribution(lo, hi)(random_); }

  void add(const Expr& var, int64_t value) {
    leaves_.emplace_back(var, value);
    values.emplace(var, value);
  }

  std::pair<Expr, int64_t> divisor() {
    auto [size, value] = leaves_[between(0, 1)];
    int64_t factor = between(0, 2) / 2 * between(1, 2), offset = factor == 0 ? between(1, 12) : between(0, 1);
    return {size * factor + offset, value * factor + offset};
  }

  std::mt19937 random_;
  std::vector<std::pair<Expr, int64_t>> leaves_;
};

TEST(Arith, SimplificationKeepsValuesAndBoundsHold) {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    RandomIndex random(seed);
    auto [e, value] = random.build(static_cast<int>(1 + seed % 4));
    ASSERT_EQ(as_int(substitute(e, random.values)), value) << "seed " << seed << ": " << to_string(e);
    ASSERT_TRUE(e->bounds.lo <= value && value <= e->bounds.hi) << "seed " << seed << ": " << to_string(e);
  }
}

TEST(Arith, TextReadsBackWithTheSameValue) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    RandomIndex random(seed);
    auto [e, value] = random.build(3);
    std::string text =
        to_string(e, [&](const Expr& var) { return "(" + to_string(random.values.at(var)) + ")"; });
    ir::Lexer lexer(text, "");
    ASSERT_EQ(as_int(ir::ScalarParser(lexer).expression()), value) << text;
  }
}

}  // namespace
}  // namespace ferrule::arith
