#pragma once

#include <optional>

#include "ir/node.h"

namespace ferrule::ir {

/// A tensor. It knows its shape if it has `dims`, holds it in `shape_var`, knows only `rank`, or nothing.
struct TensorType {
  static constexpr NodeKind kind = NodeKind::TensorType;
  DType dtype = DType::Unknown;
  std::optional<Dims> dims;
  int64_t rank = -1;
  Expr shape_var;
  std::string device;  ///< Empty for any.
  static void fields(auto&& f) {
    f("dtype", &TensorType::dtype);
    f("dims", &TensorType::dims);
    f("rank", &TensorType::rank);
    f("shape_var", &TensorType::shape_var);
    f("device", &TensorType::device);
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
  static void fields(auto&& f) {
    f("type_params", &FuncType::type_params, binds);
    f("params", &FuncType::params);
    f("result", &FuncType::result);
    f("constraints", &FuncType::constraints);
  }
};

/// What a type parameter may stand for.
enum class Kind : uint8_t { Type, Shape, ShapeVar, BaseType, Constraint };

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
  static void fields(auto&& f) {
    f("name", &TypeRelation::name);
    f("args", &TypeRelation::args);
    f("inputs", &TypeRelation::inputs);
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
