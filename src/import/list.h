#pragma once

#include <variant>

#include "import/node.h"

namespace ferrule::import {

/// Sizes, of which any may be `?`. Without a value, the rank is unknown too.
using LooseShape = std::optional<Dims>;

/// What is known of a list without running the model.
struct ListType {
  DType dtype = DType::Unknown;
  LooseShape declared;     ///< Every item must fit it.
  LooseShape written;      ///< What all the items so far have in common. Nothing while none is set.
  Dim length;              ///< May be `?`.
  bool grows = false;      ///< Whether it is a TensorArray of dynamic size.
  bool is_ragged = false;  ///< Whether the items' ranks may differ. Then `written` is nothing.
  bool operator==(const ListType&) const = default;

  /// Allows for an item of this shape.
  void admit(const Dims& shape);
};

/// A TensorList, a TensorArray or an ONNX sequence. An item that was never set reads as zeros.
///
/// It stays in the compiler for as long as it can: as separate tensors, or as one tensor whose rows are the
/// items, which a loop can read with no copy. Otherwise it is an array at run time, and written in place.
class List {
 public:
  /// With `type.length` unset items.
  List(ir::Builder& builder, ListType type);
  List(ir::Builder& builder, ListType type, ir::Expr array);
  /// Of the rows of a tensor.
  List(const Value& rows, LooseShape declared, bool grows = false);

  const ListType& type() const { return type_; }
  bool is_same(const List& other) const;
  /// The same items, known also to fit `shape`.
  List with_shape(const LooseShape& shape) const;
  /// What a read gives. Any size may be `?`.
  Dims item_shape() const;

  ir::Expr as_array() const;
  static ir::Type array_type(DType dtype);

  Value length() const;
  Value get(const Value& index) const;
  Value stack() const;
  /// Joins the items along one of their axes, where their sizes may differ.
  Value join(int64_t axis) const;

  List set(const Value& index, const Value& item, bool grows) const;
  List resize(const Value& length) const;
  List append(const Value& item) const;
  List insert(const Value& index, const Value& item) const;
  List erase(const Value& index) const;

 private:
  Value zeros() const;
  /// The same items, with a type that allows for `item` too.
  List admitting(const Value& item) const;
  /// The items one by one, if they are known and not too many.
  std::optional<Values> pieces() const;
  Value read(const char* function, ir::Exprs args, Dims shape) const;
  ir::Expr change(const char* function, const ir::Expr& array, const Values& args) const;

  ir::Builder* builder_;
  ListType type_;
  std::variant<Values, Value, ir::Expr> items_;
};

/// Keeps the sizes that are the same in both. The ranks must be.
Dims common_sizes(const Dims& a, const Dims& b);

/// A variable for a tensor of this shape, in which each `?` is a new size.
ir::Expr variable_for(const ir::TensorInfo& loose, const Origin& origin);

/// Binds a call of a registered function, whose arguments and result are tensors or the arrays of lists.
ir::Expr call_registered(ir::Builder& builder, const char* function, const ir::Exprs& args,
                         const ir::Type& result);

}  // namespace ferrule::import
