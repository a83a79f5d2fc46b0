#pragma once

#include "ops/compose.h"
#include "support/overloaded.h"

namespace ferrule::import {

using ir::Dim;
using ir::Dims;
using ops::call;
using ops::concatenate;
using ops::resolve_axes;
using ops::resolve_axis;
using ops::Value;
using ops::Values;

/// A node being converted, as far as all source formats agree.
class SourceNode {
 public:
  SourceNode(std::string_view op_type, ir::Builder& builder) : op_type_(op_type), builder_(builder) {}

  std::string_view op_type() const { return op_type_; }
  ir::Builder& builder() const { return builder_; }

  Value values(DType dtype, Ints shape, Dims elements) const;
  /// A constant of any size. `dtype` is that of the elements.
  template <class T>
  Value table(DType dtype, Ints shape, const std::vector<T>& elements) const {
    runtime::Tensor tensor = runtime::Tensor::empty(dtype, std::move(shape));
    if (tensor.byte_count() != std::ssize(elements) * static_cast<int64_t>(sizeof(T)))
      throw error("{} numbers do not fill the shape {}", elements.size(), bracketed(tensor.shape));
    tensor.copy_from(elements.data());
    return {builder_, ir::make_constant(std::move(tensor))};
  }
  Value vector(const Ints& elements) const { return table(DType::I64, {std::ssize(elements)}, elements); }
  Value vector(DType dtype, const std::vector<double>& elements) const {
    return cast(dtype, table(DType::F64, {std::ssize(elements)}, elements));
  }
  Value scalar(const Dim& value) const { return values(value->dtype, {}, {value}); }

  template <class... Args>
  Error error(fmt::format_string<Args...> format, Args&&... args) const {
    return Error(ErrorKind::Value, "{}: {}", op_type(), fmt::format(format, std::forward<Args>(args)...));
  }
  Error unsupported(std::string_view what) const {
    return {ErrorKind::Unsupported, "{}: {} is not supported", op_type(), what};
  }
  void require_rank(const Value& x, int64_t least, int64_t most = ir::max_rank) const;

 protected:
  /// `chosen`, the value of attribute `name`, if it is one of `choices`.
  std::string one_of(std::string_view name, std::string chosen,
                     const std::vector<std::string>& choices) const;
  /// The elements of an input that plays this role, if none is symbolic.
  Ints fixed(const Dims& elements, std::string_view role) const;

 private:
  std::string_view op_type_;
  ir::Builder& builder_;
};

/// Converts a node by the user's operator that stands for it. Attributes pass by name.
template <class Node>
Values convert_by_stand_in(Node& node, const ir::OpDef& op, const Values& operands) {
  ir::Attrs attrs = map(op.attrs, [&](const ir::AttrSpec& spec) {
    const std::string& name = spec.name;
    return std::visit(
        Overloaded{
            [&](bool absent) -> ir::Attr { return node.flag(name, absent); },
            [&](int64_t absent) -> ir::Attr { return node.int_attr(name, absent); },
            [&](double absent) -> ir::Attr { return node.float_attr(name, absent); },
            [&](const std::string& absent) -> ir::Attr { return node.string_attr(name, absent); },
            [&](const Ints& absent) -> ir::Attr { return node.ints_attr(name, absent); },
            [&](const Dims& absent) -> ir::Attr {
              if (!node.has_attr(name)) return absent;
              return map(node.floats_attr(name), [](double x) { return arith::real(DType::F64, x); });
            },
            [&](const auto&) { return spec.fallback; },
        },
        spec.fallback);
  });
  ir::Expr result = node.builder().call(op, attrs, atoms_of(operands));
  const auto* tuple = result.as<ir::Tuple>();
  return map(tuple != nullptr ? tuple->items : ir::Exprs{result},
             [&](const ir::Expr& atom) { return Value(node.builder(), atom); });
}

/// The operators of a model that have no converter, gathered for one message.
class MissingOperators {
 public:
  void add(const std::string& op, const std::string& node);
  bool empty() const { return found_.empty(); }
  Error error() const;

 private:
  struct Sighting {
    int64_t count = 0;
    std::string first;
  };
  std::map<std::string, Sighting> found_;
};

}  // namespace ferrule::import
