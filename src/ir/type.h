#pragma once

#include <optional>
#include <variant>

#include "ir/node.h"
#include "support/lists.h"

namespace ferrule::ir {

/// An attribute of an operator or a relation. The first alternative is for one that is left open.
using Attr = std::variant<std::monostate, bool, int64_t, double, std::string, DType, Ints, Dims>;

struct NamedAttr {
  std::string name;
  Attr value;
  static void fields(auto&& f) {
    f("name", &NamedAttr::name);
    f("value", &NamedAttr::value);
  }
};

/// A tensor. It knows its shape if it has `dims`, holds it in `shape_var`, knows only `rank`, or nothing.
struct TensorType {
  static constexpr NodeKind kind = NodeKind::TensorType;
  DType dtype = DType::Unknown;
  std::optional<Dims> dims;
  int64_t rank = -1;
  Ref shape_var;       ///< A variable that holds a shape, or a type parameter of kind Shape.
  std::string device;  ///< Empty for any.
  Type dtype_var;      ///< A type parameter of kind BaseType.
  static void fields(auto&& f) {
    f("dtype", &TensorType::dtype);
    f("dims", &TensorType::dims);
    f("rank", &TensorType::rank);
    f("shape_var", &TensorType::shape_var);
    f("device", &TensorType::device);
    f("dtype_var", &TensorType::dtype_var);
  }
};

/// The shape of a tensor, as a value.
struct ShapeType {
  static constexpr NodeKind kind = NodeKind::ShapeType;
  std::optional<Dims> dims;
  int64_t rank = -1;
  static void fields(auto&& f) {
    f("dims", &ShapeType::dims);
    f("rank", &ShapeType::rank);
  }
};

struct TupleType {
  static constexpr NodeKind kind = NodeKind::TupleType;
  Types items;
  static void fields(auto&& f) { f("items", &TupleType::items); }
};

/// Any number of values of one type.
struct ArrayType {
  static constexpr NodeKind kind = NodeKind::ArrayType;
  Type element;
  static void fields(auto&& f) { f("element", &ArrayType::element); }
};

struct RefType {
  static constexpr NodeKind kind = NodeKind::RefType;
  Type content;
  static void fields(auto&& f) { f("content", &RefType::content); }
};

struct FuncType {
  static constexpr NodeKind kind = NodeKind::FuncType;
  Types type_params, params;
  Type result;
  Types constraints;
  Dims size_params;  ///< The sizes that each call binds anew.
  static void fields(auto&& f) {
    f("type_params", &FuncType::type_params, binds);
    f("size_params", &FuncType::size_params, binds);
    f("params", &FuncType::params);
    f("result", &FuncType::result);
    f("constraints", &FuncType::constraints);
  }
};

/// What a type parameter may stand for.
enum class Kind : uint8_t { Type, Shape, ShapeVar, BaseType, Constraint };

std::string to_string(Kind kind);
std::optional<Kind> parse_kind(std::string_view name);

/// A type parameter. Two are the same only if they are the same node.
struct TypeVar {
  static constexpr NodeKind kind = NodeKind::TypeVar;
  std::string name;
  Kind stands_for = Kind::Type;
  static void fields(auto&& f) {
    f("name", &TypeVar::name, label);
    f("stands_for", &TypeVar::stands_for);
  }
};

/// An algebraic data type of the module, applied to its arguments.
struct DataType {
  static constexpr NodeKind kind = NodeKind::DataType;
  std::string name;
  Types args;
  static void fields(auto&& f) {
    f("name", &DataType::name);
    f("args", &DataType::args);
  }
};

/// A named constraint between types, of which the first `inputs` determine the rest.
struct TypeRelation {
  static constexpr NodeKind kind = NodeKind::TypeRelation;
  std::string name;
  Types args;
  int64_t inputs = 0;
  std::vector<NamedAttr> attrs;
  static void fields(auto&& f) {
    f("name", &TypeRelation::name);
    f("args", &TypeRelation::args);
    f("inputs", &TypeRelation::inputs);
    f("attrs", &TypeRelation::attrs);
  }
};

struct Constructor {
  std::string name;
  Types params;
  static void fields(auto&& f) {
    f("name", &Constructor::name);
    f("params", &Constructor::params);
  }
};

/// An algebraic data type. With no constructors it is opaque: only registered functions make its values.
struct TypeDef {
  static constexpr NodeKind kind = NodeKind::TypeDef;
  Types type_params;
  std::vector<Constructor> constructors;
  static void fields(auto&& f) {
    f("type_params", &TypeDef::type_params, binds);
    f("constructors", &TypeDef::constructors);
  }
};

/// A tensor's dtype and shape, when both are known. Operators and kernels work with these.
struct TensorInfo {
  DType dtype = DType::Unknown;
  Dims shape;

  int64_t rank() const { return std::ssize(shape); }
  /// A negative axis counts from the end.
  const Dim& dim(int64_t axis) const { return shape[axis < 0 ? axis + rank() : axis]; }
  Dim count() const { return product(shape); }
  Type type() const { return Type::make(TensorType{dtype, shape, rank()}); }
  bool operator==(const TensorInfo&) const = default;
};

/// `f32[batch, 128]`
std::string to_string(const TensorInfo& info);

}  // namespace ferrule::ir
