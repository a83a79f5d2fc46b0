#pragma once

// Writes graphs as formulas, for importers and passes: `(x - mean(x, axes)) / sqrt(variance + 1e-5)`.

#include "ir/builder.h"

namespace ferrule::ops {

/// A tensor in a function under construction.
class Value {
 public:
  Value() = default;
  Value(ir::Builder& builder, ir::Expr atom)
      : builder_(&builder), atom_(std::move(atom)), info_(info_of(atom_)) {}

  explicit operator bool() const { return builder_ != nullptr; }
  ir::Builder& builder() const { return *builder_; }
  const ir::Expr& atom() const { return atom_; }

  DType dtype() const { return info_.dtype; }
  const ir::Dims& shape() const { return info_.shape; }
  int64_t rank() const { return info_.rank(); }
  /// Throws unless there is such an axis, as do the functions below. Ranks come from models.
  const ir::Dim& dim(int64_t axis) const;
  ir::Dim count() const { return info_.count(); }

  /// A scalar with this tensor's dtype. For a 16-bit float it keeps f32's precision, as any result does.
  Value scalar(double value) const { return scalar(arith::real(accumulator_of(dtype()), value)); }
  Value scalar(const ir::Dim& value) const;

 private:
  ir::Builder* builder_ = nullptr;
  ir::Expr atom_;
  ir::TensorInfo info_;
};

using Values = std::vector<Value>;

ir::Exprs atoms_of(const Values& values);

/// Calls an operator, given as a struct or, if it has no attributes, by name.
template <class Op>
Value call(const Op& op, const Values& operands) {
  ir::Builder& builder = operands[0].builder();
  return {builder, builder.call(op, atoms_of(operands))};
}

// A number beside a tensor takes its dtype.
#define FERRULE_BINARY(function, op)                                                     \
  inline Value function(const Value& a, const Value& b) { return call(op, {a, b}); }     \
  inline Value function(const Value& a, double b) { return call(op, {a, a.scalar(b)}); } \
  inline Value function(double a, const Value& b) { return call(op, {b.scalar(a), b}); }
FERRULE_BINARY(operator+, "add")
FERRULE_BINARY(operator-, "sub")
FERRULE_BINARY(operator*, "mul")
FERRULE_BINARY(operator/, "div")
FERRULE_BINARY(operator<, "lt")
FERRULE_BINARY(operator<=, "le")
FERRULE_BINARY(equal, "eq")
FERRULE_BINARY(minimum, "minimum")
FERRULE_BINARY(maximum, "maximum")
#undef FERRULE_BINARY

inline Value operator-(const Value& x) { return call("neg", {x}); }
inline Value where(const Value& condition, const Value& a, const Value& b) {
  return call("where", {condition, a, b});
}
inline Value logical_not(const Value& x) { return call("not", {x}); }
inline Value operator&(const Value& a, const Value& b) { return call("and", {a, b}); }
inline Value operator|(const Value& a, const Value& b) { return call("or", {a, b}); }
inline Value abs(const Value& x) { return call("abs", {x}); }
inline Value exp(const Value& x) { return call("exp", {x}); }
inline Value log(const Value& x) { return call("log", {x}); }
inline Value sqrt(const Value& x) { return call("sqrt", {x}); }
inline Value floor(const Value& x) { return call("floor", {x}); }
inline Value is_nan(const Value& x) { return logical_not(equal(x, x)); }
inline Value clamp(const Value& x, const Value& lo, const Value& hi) { return minimum(maximum(x, lo), hi); }
/// From f32 or a large integer to 16 bits, this leaves the next operator free to use the unrounded value.
Value cast(DType dtype, const Value& x);
/// The cast that a program asks for, which always rounds.
Value round_to(DType dtype, const Value& x);
/// In the dtype in which sums of it are carried.
inline Value widened(const Value& x) { return cast(accumulator_of(x.dtype()), x); }

/// Counts a negative axis from the end, and checks the range. No axis may be named twice.
int64_t resolve_axis(int64_t axis, int64_t rank);
Ints resolve_axes(const Ints& axes, int64_t rank);

/// The sizes of `x`, as a vector of i64.
Value shape_of(const Value& x);
Value reshape(const Value& x, ir::Dims shape);
Value transpose(const Value& x, Ints order);
Value swap_axes(const Value& x, int64_t a, int64_t b);
/// From [batch, channel, spatial axes...] to [batch, spatial axes..., channel], and back.
Value channels_last(const Value& x);
Value channels_first(const Value& x);
Value broadcast(const Value& x, ir::Dims shape);
/// Adds leading axes of size 1, up to `rank`.
Value with_rank(const Value& x, int64_t rank);
/// A vector laid along `axis` of a tensor of rank `rank`, ready to broadcast.
Value along_axis(const Value& vector, int64_t axis, int64_t rank);
/// Removes these axes, which have size 1.
Value drop_axes(const Value& x, const Ints& axes);
Value slice_axis(const Value& x, int64_t axis, const ir::Dim& start, const ir::Dim& size, int64_t step = 1);
Value pad_with_zeros(const Value& x, ir::Dims before, ir::Dims after);
Value pad_axis(const Value& x, int64_t axis, const ir::Dim& before, const ir::Dim& after);
/// Puts `dilation - 1` zeros between the elements along `axis`.
Value dilate(const Value& x, int64_t axis, int64_t dilation);
/// Takes any number of parts.
Value concatenate(Values parts, int64_t axis);
/// The i64 positions 0 .. size - 1, laid along `axis` of a tensor of rank `rank`.
Value positions(ir::Builder& builder, const ir::Dim& size, int64_t axis = 0, int64_t rank = 1);

/// Keeps the reduced axes, which may come in any order.
Value reduce(const std::string& combine, const Value& x, Ints axes);
/// So does this. A mean of integers never overflows, and is rounded toward zero.
Value mean(const Value& x, const Ints& axes);
/// With `exclusive`, each total leaves out its own element.
Value running_totals(const std::string& combine, const Value& x, int64_t axis, bool exclusive);

/// The coordinates of the elements that are not zero, a row for each. How many is a new size.
Value nonzero(const Value& x);

/// Makes an operator of a struct with `name`, `fields`, and a `formula` from its operands to a value, or to
/// the items of a tuple.
template <class Op>
struct Composite : Op {
  ir::Exprs expand(ir::Builder& b, const ir::Exprs& atoms) const {
    auto result = Op::formula(map(atoms, [&](const ir::Expr& atom) { return Value(b, atom); }));
    if constexpr (std::same_as<decltype(result), Value>) {
      return {result.atom()};
    } else {
      return {ir::Expr::make(ir::Tuple{atoms_of(result)})};
    }
  }
};

/// The call that gives `x`, taken apart.
struct Definition {
  explicit Definition(const Value& x);

  bool is(std::string_view name) const { return call != nullptr && call->op->name == name; }
  template <class Op>
  std::optional<Op> as() const {
    return ir::match<Op>(call);
  }
  const Value& operator[](size_t i) const { return operands[i]; }

  const ir::OpCall* call;  ///< Null for a parameter or a constant.
  Values operands;
};

/// The value of a constant with one element.
std::optional<double> as_number(const Value& x);

/// These throw unless `x` has such a dtype, or a rank of at least `least`.
Value require_float(const Value& x);
Value require_integer(const Value& x);
Value require_axes(const Value& x, int64_t least);

}  // namespace ferrule::ops

#define FERRULE_COMPOSITE(Op, least, most)             \
  using Op##Composite = ::ferrule::ops::Composite<Op>; \
  FERRULE_OP(Op##Composite, least, most)

/// The same struct makes a layer. `fusion` is what its kernel would be, if a generator takes it whole.
#define FERRULE_LAYER(Op, least, most, fusion)                                     \
  using Op##Composite = ::ferrule::ops::Composite<Op>;                             \
  [[maybe_unused]] static const bool registered_##Op = ::ferrule::ir::register_op( \
      as_layer(::ferrule::ir::describe_op<Op##Composite>(least, most), ::ferrule::ir::Fusion::fusion))
