#pragma once

// Scalar expressions: shapes, indices, and the element-wise arithmetic of kernels.
//
// Two decisions shape everything built on them. Expressions are interned, so `==` is structural equality
// at the price of a pointer comparison, and a shared subexpression is one node. And a variable carries its
// own range, so simplification needs no context and happens as an expression is built: there is no
// unsimplified expression, and no simplify pass.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/dtype.h"

namespace ferrule::arith {

enum class Op : uint8_t {
  Const,
  Var,
  Lane,  ///< The vector 0, 1, ..., lanes - 1. A scalar beside a vector operand is broadcast.

  Add,
  Mul,  ///< Any number of operands. Integers wrap.
  Sub,
  Neg,
  Abs,
  Div,
  Rem,  ///< Integers round toward zero. Division by zero gives some value and never traps.
  FloorDiv,
  FloorMod,  ///< Integers only; round toward -infinity.
  Min,
  Max,  ///< NaN wins.
  Fma,  ///< a * b + c, rounded once or twice.

  Sqrt,
  Floor,
  Ceil,
  Round,
  Exp,
  Log,
  Tanh,
  Erf,
  Erfc,
  Lgamma,
  Pow,
  Atan2,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  Log1p,
  Expm1,

  Eq,
  Lt,
  Le,
  Not,
  And,
  Or,
  Xor,  ///< Logical on bools, bitwise on integers.
  Shl,
  Shr,

  Select,  ///< condition, then, else. May evaluate both.
  If,      ///< Like Select, but touches no memory for the arm that is not taken.
  Cast,    ///< Float to integer truncates, and gives some value when out of range.
  Bitcast,
  Checked,  ///< index, extent. The index, or else the kernel fails with status `value`.

  Read,         ///< An element of the te::Tensor in `payload`.
  Reduce,       ///< body, axes... Combines the body over all values of the axes with `Op(value)`.
  ReduceLanes,  ///< Combines the lanes of a vector with `Op(value)`.
  Shuffle,      ///< vector, vector, places. See `shuffle`.
  Load,         ///< buffer, index.
  Translate,    ///< An i32, and four constant ones. Each byte of the first, below 16, becomes that byte of
                ///< those.
  Dot,          ///< words, words, sum. See `dot`.
  DotSquare,    ///< row, row, columns, sums. See `dot_square`.
};

/// The values that an integer may take. The limits of int64 stand for infinity.
struct Interval {
  int64_t lo = INT64_MIN, hi = INT64_MAX;
};

struct Node;

class Expr {
 public:
  Expr() = default;
  Expr(int64_t value);  // NOLINT(google-explicit-constructor): an integer is an index expression.
  Expr(int value) : Expr(int64_t{value}) {}  // NOLINT(google-explicit-constructor)
  Expr(double) = delete;
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  bool defined() const { return node_ != nullptr; }
  const Node* operator->() const { return node_.get(); }
  const Node& operator*() const { return *node_; }
  friend bool operator==(const Expr& a, const Expr& b) { return a.node_ == b.node_; }

 private:
  std::shared_ptr<const Node> node_;
};

using Exprs = std::vector<Expr>;

struct Node {
  Op op = Op::Const;
  DType dtype = DType::I64;
  int lanes = 1;
  Exprs args;
  int64_t value = 0;  ///< Const: the integer, or the bits of a double. Var: its serial number.
  std::shared_ptr<const void> payload;

  std::string name;  ///< Of a Var.
  Expr extent;       ///< Of a Var that is known to lie in [0, extent).

  // Derived from the above.
  bool opaque = false;  ///< Depends on tensor data, so it may wrap and algebra must leave it alone.
  Interval bounds;
  int64_t newest = 0;  ///< The highest serial number among its variables.
  uint64_t hash = 0;
};

// ---- Leaves ----

/// A dimension that is known when the model runs. It is not negative. Its name is made printable.
Expr size_var(std::string_view name);
/// A variable in [0, extent).
Expr index_var(std::string name, const Expr& extent);
/// A variable about which nothing is known: a local, or a buffer of `dtype` elements.
Expr data_var(std::string name, DType dtype, int lanes = 1);
/// The vector 0, 1, ..., lanes - 1; for one lane, the scalar 0.
Expr lane_index(int lanes);

Expr integer(DType dtype, int64_t value);
Expr real(DType dtype, double value);
/// `value` in the dtype of `model`.
inline Expr like(const Expr& model, double value) { return real(model->dtype, value); }
inline Expr boolean(bool value) { return integer(DType::Bool, value ? 1 : 0); }
/// The value that combining with `op` (Add, Mul, Min or Max) leaves unchanged.
Expr identity_of(Op op, DType dtype);
/// Converts between a constant and an element in memory.
Expr read_constant(DType dtype, const void* from);
void write_constant(const Expr& constant, void* to);

// ---- Queries ----

inline bool is_const(const Expr& e) { return e->op == Op::Const; }
/// The value of an integer or bool constant.
std::optional<int64_t> as_int(const Expr& e);
/// The value of any constant.
std::optional<double> as_real(const Expr& e);
inline bool is_true(const Expr& e) { return e->dtype == DType::Bool && as_int(e) == 1; }
inline bool is_false(const Expr& e) { return e->dtype == DType::Bool && as_int(e) == 0; }
/// Whether `e` is arithmetic on sizes and indices. Those never wrap, and are kept in canonical sum form.
inline bool is_index(const Expr& e) { return e->dtype == DType::I64 && !e->opaque; }

// ---- Building ----

/// Any operation whose dtype follows from its operands. An i64 constant takes the dtype of its neighbour.
Expr apply(Op op, Exprs args);
/// The same operation as `e` on other operands.
Expr with_args(const Expr& e, Exprs args);

inline Expr operator+(const Expr& a, const Expr& b) { return apply(Op::Add, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return apply(Op::Sub, {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return apply(Op::Mul, {a, b}); }
inline Expr operator-(const Expr& a) { return apply(Op::Neg, {a}); }
/// On integers, `/` and `%` round toward -infinity.
inline Expr operator/(const Expr& a, const Expr& b) {
  return apply(is_float(a->dtype) || is_float(b->dtype) ? Op::Div : Op::FloorDiv, {a, b});
}
inline Expr operator%(const Expr& a, const Expr& b) { return apply(Op::FloorMod, {a, b}); }
inline Expr ceil_div(const Expr& a, const Expr& b) { return (a + b - 1) / b; }
inline Expr min(const Expr& a, const Expr& b) { return apply(Op::Min, {a, b}); }
inline Expr max(const Expr& a, const Expr& b) { return apply(Op::Max, {a, b}); }
inline Expr clamp(const Expr& x, const Expr& lo, const Expr& hi) { return min(max(x, lo), hi); }
inline Expr fma(const Expr& a, const Expr& b, const Expr& c) { return apply(Op::Fma, {a, b, c}); }

inline Expr eq(const Expr& a, const Expr& b) { return apply(Op::Eq, {a, b}); }
inline Expr operator<(const Expr& a, const Expr& b) { return apply(Op::Lt, {a, b}); }
inline Expr operator<=(const Expr& a, const Expr& b) { return apply(Op::Le, {a, b}); }
inline Expr operator>(const Expr& a, const Expr& b) { return b < a; }
inline Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
inline Expr operator!(const Expr& a) { return apply(Op::Not, {a}); }
inline Expr operator&&(const Expr& a, const Expr& b) { return apply(Op::And, {a, b}); }
inline Expr operator||(const Expr& a, const Expr& b) { return apply(Op::Or, {a, b}); }
inline Expr is_nan(const Expr& a) { return !eq(a, a); }

inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return apply(Op::Select, {condition, a, b});
}
inline Expr if_then_else(const Expr& condition, const Expr& a, const Expr& b) {
  return apply(Op::If, {condition, a, b});
}

Expr cast(DType dtype, const Expr& e);
Expr bitcast(DType dtype, const Expr& e);
Expr checked(const Expr& index, const Expr& extent, int64_t status = 1);
Expr read(std::shared_ptr<const void> tensor, DType dtype, Exprs index);
Expr reduce(Op combine, const Expr& body, const Exprs& axes);
Expr reduce_lanes(Op combine, const Expr& vector);
/// Whether a condition holds in some lane.
inline Expr any_lane(const Expr& condition) { return reduce_lanes(Op::Max, condition); }
/// Elements of `a` followed by `b`. Their `places` depend on the lane alone, and all three are equally wide.
Expr shuffle(const Expr& a, const Expr& b, const Expr& places);
Expr load(const Expr& buffer, const Expr& index);

/// The small numbers that fill the 32-bit words of a dot product.
struct DotParts {
  DType left, right;
  /// With i16, which only u8 and i8 can have, each half of the sum takes the products in its own half. It is
  /// f32 for bf16, whose subnormal parts and sums may count as 0.
  DType sum = DType::I32;

  static DotParts of(const Expr& dot);
  int64_t encoded() const;
};

/// Adds the products of the parts of two words to the 32-bit `sum`, in which they must fit. A word is an i32,
/// or the load of its first part. Along the lanes, such a load stays in place or its words follow one
/// another.
Expr dot(DotParts parts, const Expr& a, const Expr& b, const Expr& sum);
/// The same for two rows and two columns, of two words each. The four lanes of `sums` are the upper row's two
/// and then the lower one's. The others are loads of first parts, and the second column follows the first.
Expr dot_square(DotParts parts, const Expr& upper, const Expr& lower, const Expr& columns, const Expr& sums);

Expr product(const Exprs& factors);

}  // namespace ferrule::arith

template <>
struct std::hash<ferrule::arith::Expr> {
  size_t operator()(const ferrule::arith::Expr& e) const { return e->hash; }
};
