#pragma once

// Converts the fields of IR nodes, by their C++ types. Lists and structs are tuples in Python.

#include "bindings/arrays.h"
#include "ir/json.h"
#include "ir/op.h"

namespace ferrule::bindings {

/// The package's class for that kind of node; `None` for null.
nb::object wrap_node(const ir::Ref& node);
template <ir::node_handle Handle = ir::Expr>
nb::tuple wrap_nodes(const std::vector<Handle>& nodes) {
  nb::list objects;
  for (const ir::Ref& node : nodes) objects.append(wrap_node(node));
  return nb::tuple(objects);
}
/// A Python number for a bool, i64 or f64 constant, `None` for `?`, and otherwise a `Scalar`.
nb::object wrap_dim(const ir::Dim& dim);
nb::tuple wrap_dims(const ir::Dims& dims);

ir::Ref to_node(nb::handle object);
inline ir::Expr to_expression(nb::handle object) { return ir::Expr(to_node(object)); }
inline ir::Type to_type(nb::handle object) { return ir::Type(to_node(object)); }
/// A name stands for the same size wherever it is used.
ir::Dim to_dim(nb::handle object);
ir::Attr to_attr(nb::handle object, const ir::OpDef& op, const ir::AttrSpec& spec);
/// Those that are not named keep their defaults.
ir::Attrs to_attrs(const nb::dict& given, const ir::OpDef& op);

ir::Ref make_node(const std::string& kind, const nb::dict& fields, const Origin& origin);
nb::object field_of(const ir::Ref& node, const std::string& name);
nb::object from_attr(const ir::Attr& attr);

/// For what an operator's Python function gave. A failure comes back as a tuple of its kind and message, and
/// not as an exception, since type inference tries operands that may not suit.
nb::object unless_failed(nb::object result);

ir::Document to_document(nb::handle object);
nb::object from_document(const ir::Document& document);

}  // namespace ferrule::bindings
