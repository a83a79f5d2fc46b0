#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "bindings/fields.h"
#include "ir/scalar.h"
#include "ir/structural.h"
#include "ir/text.h"
#include "ir/types/checker.h"
#include "ir/types/kinds.h"
#include "ops/reference.h"

namespace ferrule::bindings {
namespace {

/// For comparing: a scalar expression goes into a node.
ir::Ref as_comparable(nb::handle object) {
  if (nb::isinstance<ir::Ref>(unwrapped(object))) return to_node(object);
  return ir::Ref::make(ir::Require{to_dim(object)});
}

nb::tuple describe_op(const std::string& name) {
  const ir::OpDef& op = ir::op_named(name);
  nb::dict attrs;
  for (const ir::AttrSpec& spec : op.attrs) attrs[to_str(spec.name)] = from_attr(spec.fallback);
  return nb::make_tuple(op.min_operands, op.max_operands, attrs);
}

/// For each entry: its chapter, names, operands and meaning, and the types of its attributes.
nb::list operator_reference() {
  constexpr std::array type_names = {"any", "bool", "int", "float", "text", "dtype", "ints", "sizes"};
  static_assert(type_names.size() == std::variant_size_v<ir::Attr>);
  nb::list entries;
  for (const ops::Chapter& chapter : ops::reference()) {
    for (const auto& [names, operands, meaning] : chapter.entries) {
      nb::dict types;
      for (const ir::AttrSpec& spec : ir::op_named({names, std::strcspn(names, " ")}).attrs)
        types[to_str(spec.name)] = type_names[spec.example.index()];
      entries.append(nb::make_tuple(chapter.title, names, operands, meaning, types));
    }
  }
  return entries;
}

void define_scalars(nb::module_& m) {
  nb::class_<ir::Dim>(m, "Scalar")
      .def("identity", [](const ir::Dim& dim) { return reinterpret_cast<uintptr_t>(&*dim); })
      .def("op", [](const ir::Dim& dim) { return to_str(name_of(dim->op)); })
      .def("name", [](const ir::Dim& dim) { return to_str(dim->name); })
      .def("dtype", [](const ir::Dim& dim) { return from_dtype(dim->dtype); })
      .def("args", [](const ir::Dim& dim) { return wrap_dims(dim->args); })
      .def("show", [](const ir::Dim& dim) { return to_str(to_string(dim)); });
  m.def("make_size", [](nb::handle name, bool fresh) {
    return wrap_dim(fresh ? arith::size_var(from_str(name)) : to_dim(name));
  });
  m.def("apply_scalar", [](const std::string& name, const nb::tuple& args) {
    ir::Dims operands;
    for (nb::handle arg : args) operands.push_back(to_dim(arg));
    // A Python number takes the dtype of the expression beside it.
    for (size_t i = 0; i < operands.size(); ++i) {
      auto is_like = [&](const ir::Dim& other) {
        return !is_const(other) && other->dtype != DType::Bool &&
               (is_float(other->dtype) || !is_float(operands[i]->dtype));
      };
      auto beside = std::ranges::find_if(operands, is_like);
      if (!nb::hasattr(args[i], "_handle") && is_const(operands[i]) && operands[i]->dtype != DType::Bool &&
          beside != operands.end())
        operands[i] = cast((*beside)->dtype, operands[i]);
    }
    return wrap_dim(ir::apply_checked(name, operands));
  });
}

void define_formats(nb::module_& m) {
  m.attr("prelude_text") = to_str(ir::prelude_text);
  m.def("to_text", [](nb::handle object, bool weights) {
    if (!nb::isinstance<ir::Ref>(unwrapped(object))) return to_str(ir::to_text(to_dim(object)));
    return to_str(to_text(to_node(object), weights ? ir::Weights::Written : ir::Weights::Elided));
  });
  m.def("parse", [](const nb::bytes& text, const std::string& file) {
    std::variant<ir::Ref, ir::Dim> content = ir::parse_any({text.c_str(), text.size()}, file);
    return content.index() == 0 ? wrap_node(std::get<ir::Ref>(content))
                                : wrap_dim(std::get<ir::Dim>(content));
  });
  m.def("to_json", [](nb::handle object) { return to_str(to_json(to_document(object))); }, nb::arg().none());
  m.def("from_json",
        [](const nb::bytes& text) { return from_document(ir::from_json({text.c_str(), text.size()})); });
  m.def("structural_equal", [](nb::handle a, nb::handle b, bool pairs_free) {
    return structural_equal(as_comparable(a), as_comparable(b),
                            pairs_free ? ir::FreeVariables::Pair : ir::FreeVariables::MustBeTheSame);
  });
  m.def("structural_hash", [](nb::handle object) { return structural_hash(as_comparable(object)); });
}

void define_types(nb::module_& m) {
  m.def(
      "check_kind",
      [](nb::handle type, nb::handle module) {
        ir::Ref within = to_node(module);
        return to_string(check_kind(to_type(type), within.as<ir::Module>()));
      },
      nb::arg().none(), nb::arg().none());
  nb::class_<ir::TypeChecker>(m, "TypeChecker")
      .def("__init__",
           [](ir::TypeChecker* self, nb::handle module) {
             new (self) ir::TypeChecker(expect<ir::Module>(to_node(module), "the module"));
           })
      .def("assume", [](ir::TypeChecker& self, nb::handle name,
                        nb::handle type) { self.assume(from_str(name), to_type(type)); })
      .def("type_of",
           [](ir::TypeChecker& self, nb::handle e) { return wrap_node(self.type_of(to_expression(e))); })
      .def("types_within", [](ir::TypeChecker& self, nb::handle e) {
        nb::dict types;
        for (const auto& [part, type] : self.types_within(to_expression(e)))
          types[wrap_node(part)] = wrap_node(type);
        return types;
      });
}

}  // namespace

void define_ir(nb::module_& m) {
  nb::class_<ir::Ref>(m, "Node")
      .def("identity", [](const ir::Ref& node) { return reinterpret_cast<uintptr_t>(node.identity()); })
      .def("origin", [](const ir::Ref& node) { return to_str(to_string(node.origin())); })
      .def("field", field_of)
      .def("show", [](const ir::Ref& node) { return to_str(to_string(node)); });
  m.def("make_node", [](const std::string& kind, const nb::dict& fields, nb::handle origin) {
    return make_node(kind, fields, {"", printable(from_str(origin))});
  });
  m.def("free_variables", [](nb::handle node) {
    ir::Variables free = free_variables(to_node(node));
    return nb::make_tuple(wrap_nodes(free.values), wrap_nodes(free.types), wrap_dims(free.sizes));
  });
  m.def("numpy_dtype", [](nb::handle dtype) { return from_dtype(to_dtype(dtype)); }, nb::arg().none());
  m.def("op_names", ir::op_names);
  m.def("describe_op", describe_op);
  m.def("operator_reference", operator_reference);
  define_scalars(m);
  define_formats(m);
  define_types(m);
}

}  // namespace ferrule::bindings
