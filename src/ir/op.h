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
  Opaque,       ///< Written as loops. It fuses only with the operands that its generator takes in.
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
  void require_axis(int64_t axis, int64_t rank) const;
  /// That a list attribute has one entry for each of `count` axes.
  void require_length(size_t length, int64_t count, std::string_view attribute) const;

  /// What `op` gives for other operands. Its checks for run time become this context's.
  template <class Op>
  TensorInfo infer_as(const Op& op, std::vector<TensorInfo> operands) {
    TypeContext inner(std::move(operands));
    TensorInfo result = op.infer(inner);
    for (const Require& check : inner.deferred_) defer(check.condition, check.message);
    return result;
  }

  const std::vector<Require>& deferred() const { return deferred_; }

 private:
  void defer(const Dim& condition, std::string message);

  std::vector<TensorInfo> operands_;
  std::vector<Require> deferred_;
};

class Builder;

struct AttrSpec {
  std::string name;
  Attr fallback;  ///< If this is the empty alternative, the attribute may be left open.
  Attr example;   ///< Fixes its type. If this is the empty alternative, any will do.

  bool takes_anything() const { return example.index() == 0; }
  bool admits(const Attr& value) const {
    return takes_anything() || value.index() == example.index() || value.index() == fallback.index();
  }
};

struct OpDef {
  std::string name;
  size_t min_operands = 1, max_operands = 1;
  Fusion fusion = Fusion::Opaque;
  /// One of integer type that is called `axis` counts, if negative, from the last axis of the first operand.
  std::vector<AttrSpec> attrs;

  std::function<TensorInfo(const Attrs&, TypeContext&)> infer;
  /// The result as a formula. An opaque operator has `emit` instead, which fills `out` with loops.
  std::function<te::Tensor(const Attrs&, const te::Tensors& operands, const Dims& shape)> compute;
  std::function<void(const Attrs&, loop::Builder&, const te::Tensors& operands, const Dim& out)> emit;
  /// A composite has this in place of those three. It writes calls of other operators, whose rules make up
  /// its own. Several results come as a tuple. A layer is a composite that also has `infer`: its calls stay
  /// whole until kernels are chosen, and are expanded only if no generator takes them.
  std::function<Exprs(const Attrs&, Builder&, const Exprs& operands)> expand;

  /// Its `emit` finds the first operand's elements already in `out`, and changes only some of them. So the
  /// result can take that operand's memory.
  bool updates_first_operand = false;

  /// If set, it gives types for the operands that nothing else has decided, such as a weight's from the
  /// data's. Those come as null, and the first is never among them. It may leave any of them null.
  std::function<Types(const Attrs&, const Types& operands)> suggest;

  /// A user defined it, so its name says nothing about what it does in another process.
  bool is_custom = false;
  /// The nodes of source formats that it converts, where their importers cannot.
  std::vector<std::string> stands_for;

  bool is_layer() const { return expand && infer; }
  Attrs defaults() const {
    return map(attrs, [](const AttrSpec& spec) { return spec.fallback; });
  }
  /// Throws, listing those that there are, if there is no such attribute.
  size_t attr_position(std::string_view attribute) const;
  /// Checks the number of operands and the attributes' types.
  void require_form(const Attrs& given, size_t operands) const;
};

/// Null if there is no such operator.
const OpDef* find_op(std::string_view name);
const OpDef& op_named(std::string_view name);
/// It is an error if the name is taken, unless by a custom operator and `replace` is set.
bool register_op(OpDef op, bool replace = false);
/// For a custom operator. Programs that call it can no longer be compiled.
void unregister_op(std::string_view name);
/// Null if no operator stands for this kind of node.
const OpDef* find_stand_in(std::string_view node);
/// Without those whose names have a dot, which belong to some other vocabulary.
std::vector<std::string> op_names();

/// An operator that can be found by a fresh name while this lives, but is not listed.
struct TemporaryOp : OpDef {
  TemporaryOp();
  TemporaryOp(const TemporaryOp&) = delete;
  TemporaryOp& operator=(const TemporaryOp&) = delete;
  ~TemporaryOp();
};

// An operator with attributes is a struct with `name` and `fields`, and then either `expand`, or `fusion`,
// `infer`, and `compute` or `emit`.

template <class T>
Attr encode_attr(const T& value) {
  if constexpr (is_optional<T>) {
    return value ? Attr(*value) : Attr();
  } else {
    return value;
  }
}

template <class Op>
Attrs encode_attrs(const Op& op) {
  Attrs attrs;
  for_each_field(op, [&](const char*, const auto& value) { attrs.push_back(encode_attr(value)); });
  return attrs;
}

template <class Op>
Op decode_attrs(const Attrs& attrs) {
  Op op;
  size_t next = 0;
  for_each_field(op, [&]<class T>(const char*, T& value) {
    const Attr& attr = attrs[next++];
    if constexpr (!is_optional<T>) {
      value = std::get<T>(attr);
    } else if (attr.index() != 0) {
      value = std::get<typename T::value_type>(attr);
    }
  });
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
  OpDef def{Op::name, min_operands, max_operands};
  for_each_field(defaults, [&]<class T>(const char* name, const T& value) {
    AttrSpec& spec = def.attrs.emplace_back(AttrSpec{name, encode_attr(value), encode_attr(value)});
    if constexpr (is_optional<T>) spec.example = typename T::value_type();
  });
  if constexpr (requires { &Op::expand; }) {
    def.expand = [](const Attrs& attrs, auto&... rest) { return decode_attrs<Op>(attrs).expand(rest...); };
  } else {
    def.fusion = Op::fusion;
    def.infer = [](const Attrs& attrs, TypeContext& ctx) { return decode_attrs<Op>(attrs).infer(ctx); };
    if constexpr (Op::fusion == Fusion::Opaque) {
      def.emit = [](const Attrs& attrs, auto&... rest) { decode_attrs<Op>(attrs).emit(rest...); };
      def.updates_first_operand = requires { Op::updates_first_operand; };
    } else {
      def.compute = [](const Attrs& attrs, auto&... rest) {
        return decode_attrs<Op>(attrs).compute(rest...);
      };
    }
  }
  return def;
}

}  // namespace ferrule::ir

/// Registers `Op`, which takes from `least` to `most` operands.
#define FERRULE_OP(Op, least, most)                    \
  [[maybe_unused]] static const bool registered_##Op = \
      ::ferrule::ir::register_op(::ferrule::ir::describe_op<Op>(least, most))
