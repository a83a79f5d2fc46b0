#pragma once

#include <functional>

#include "arith/print.h"
#include "ir/expr.h"
#include "loop/builder.h"
#include "te/tensor.h"

namespace ferrule::ir {

/// How an operator's result depends on its operands, which decides what it can share a kernel with.
enum class Fusion : uint8_t {
  Elementwise,  ///< Each element comes from the same position of each operand, after broadcasting.
  Injective,    ///< Each element is one element of an operand, from anywhere.
  Reduction,    ///< Each element combines many, and the automatic schedule serves.
  Contraction,  ///< Each element is a sum of products, and a kernel generator serves.
  Opaque,       ///< Written as loops, and fuses with nothing.
};

inline constexpr int64_t max_rank = 32;

/// What a type rule may ask and say. Its caller adds the operator, origin and operands to any error.
class TypeContext {
 public:
  explicit TypeContext(std::vector<TensorInfo> operands) : operands_(std::move(operands)) {}

  const std::vector<TensorInfo>& operands() const { return operands_; }
  const TensorInfo& operator[](size_t i) const { return operands_[i]; }

  template <class... Args>
  Error error(fmt::format_string<Args...> format, Args&&... args) const {
    return Error(ErrorKind::Value, format, std::forward<Args>(args)...);
  }

  /// Throws if `condition` is false, and leaves a check for run time if it depends on symbolic sizes.
  template <class... Args>
  void require(const Dim& condition, fmt::format_string<Args...> format, Args&&... args) {
    if (!is_true(condition)) defer(condition, fmt::format(format, std::forward<Args>(args)...));
  }

  /// Requires two sizes to be equal, and returns the simpler.
  Dim unify(const Dim& a, const Dim& b, std::string_view what);
  /// The shape that two shapes broadcast to.
  Dims broadcast(const Dims& a, const Dims& b);

  /// The dtype that operands `first` and after must share.
  DType common_dtype(size_t first = 0) const;
  void require_dtype(bool holds, size_t operand, std::string_view wanted) const;
  void require_rank(size_t operand, int64_t at_least) const;
  /// Axes count from 0. Importers resolve negative ones.
  void require_axis(int64_t axis, int64_t rank) const;
  /// That a list attribute has one entry for each of `count` axes.
  void require_length(size_t length, int64_t count, std::string_view attribute) const;

  const std::vector<Require>& deferred() const { return deferred_; }

 private:
  void defer(const Dim& condition, std::string message);

  std::vector<TensorInfo> operands_;
  std::vector<Require> deferred_;
};

struct OpDef {
  std::string name;
  size_t min_operands = 1, max_operands = 1;
  Fusion fusion = Fusion::Opaque;
  std::vector<std::string> attr_names;
  Attrs defaults;  ///< These also fix each attribute's type.

  std::function<TensorInfo(const Attrs&, TypeContext&)> infer;
  /// The result as a formula. An opaque operator has `emit` instead, which fills `out` with loops.
  std::function<te::Tensor(const Attrs&, const te::Tensors& operands, const Dims& shape)> compute;
  std::function<void(const Attrs&, loop::Builder&, const te::Tensors& operands, const Dim& out)> emit;
};

/// Null if there is no such operator.
const OpDef* find_op(std::string_view name);
const OpDef& op_named(std::string_view name);
bool register_op(OpDef op);

// An operator with attributes is a struct with `name`, `fusion`, `fields`, `infer`, and `compute` or `emit`.

template <class Op>
Attrs encode_attrs(const Op& op) {
  Attrs attrs;
  for_each_field(op, [&](const char*, const auto& value) { attrs.emplace_back(value); });
  return attrs;
}

template <class Op>
Op decode_attrs(const Attrs& attrs) {
  Op op;
  size_t next = 0;
  for_each_field(op, [&]<class T>(const char*, T& value) { value = std::get<T>(attrs[next++]); });
  return op;
}

/// The attributes of `call`, if it calls `Op`.
template <class Op>
std::optional<Op> match(const OpCall* call) {
  if (call == nullptr || call->op->name != Op::name) return std::nullopt;
  return decode_attrs<Op>(call->attrs);
}

template <class Op>
OpDef describe_op(size_t min_operands, size_t max_operands) {
  const Op defaults{};
  OpDef def{Op::name, min_operands, max_operands, Op::fusion, {}, encode_attrs(defaults)};
  for_each_field(defaults, [&](const char* name, const auto&) { def.attr_names.emplace_back(name); });
  def.infer = [](const Attrs& attrs, TypeContext& ctx) { return decode_attrs<Op>(attrs).infer(ctx); };
  if constexpr (Op::fusion == Fusion::Opaque) {
    def.emit = [](const Attrs& attrs, auto&... rest) { decode_attrs<Op>(attrs).emit(rest...); };
  } else {
    def.compute = [](const Attrs& attrs, auto&... rest) { return decode_attrs<Op>(attrs).compute(rest...); };
  }
  return def;
}

}  // namespace ferrule::ir

/// Registers `Op`, which takes from `least` to `most` operands.
#define FERRULE_OP(Op, least, most)                    \
  [[maybe_unused]] static const bool registered_##Op = \
      ::ferrule::ir::register_op(::ferrule::ir::describe_op<Op>(least, most))
