// What lets Python make expressions from expressions: traversals, passes, and composite operators.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/fields.h"
#include "driver/pipeline.h"
#include "ir/rebuild.h"
#include "ir/replay.h"
#include "passes/tidy.h"
#include "runtime/thread_pool.h"

namespace ferrule::bindings {
namespace {

using Kinds = std::vector<std::string>;

bool is_among(const ir::Ref& node, const Kinds& kinds) { return contains(kinds, to_string(node.kind())); }

ir::Ref required_node(nb::handle object) {
  if (object.is_none()) throw Error(ErrorKind::Type, "expected a node of the IR, but got None");
  return to_node(object);
}

/// Calls `function(nodes, attributes)` from any thread.
template <ir::node_handle Handle>
auto operator_callback(nb::handle function) {
  return [held = share_under_gil(new nb::object(nb::borrow(function)))](const ir::Attrs& attrs,
                                                                        const std::vector<Handle>& nodes) {
    nb::gil_scoped_acquire gil;
    nb::list values;
    for (const ir::Attr& attr : attrs) values.append(from_attr(attr));
    std::vector<Handle> results;
    for (nb::handle result : unless_failed((*held)(wrap_nodes(nodes), values)))
      results.emplace_back(to_node(result));
    return results;
  };
}

void define_composite(const std::string& name, const std::vector<std::string>& attributes, nb::handle expand,
                      nb::handle suggest) {
  ir::OpDef op{.name = name, .min_operands = 0, .max_operands = 1 << 16};
  op.attrs = map(attributes, [](const std::string& attribute) { return ir::AttrSpec{attribute}; });
  op.expand = [body_for = operator_callback<ir::Expr>(expand)](const ir::Attrs& attrs, ir::Builder& b,
                                                               const ir::Exprs& operands) -> ir::Exprs {
    ir::Exprs params =
        map(operands, [](const ir::Expr& operand) { return ir::make_var("", info_of(operand)); });
    return {replay(b, body_for(attrs, params).at(0), params, operands)};
  };
  if (!suggest.is_none()) op.suggest = operator_callback<ir::Type>(suggest);
  register_op(std::move(op));
}

ir::Ref compute_constants(const ir::Ref& root) {
  emit::Context context{Target::named("cpu"), runtime::available_cores()};
  return passes::compute_constants(
      root, [&](const ir::Function& constants) { return driver::evaluate_constants(constants, context); });
}

}  // namespace

void define_rewriting(nb::module_& m) {
  m.def(
      "walk",
      [](nb::handle root, const Kinds& kinds) {
        std::vector<ir::Ref> nodes = post_order(required_node(root));
        std::erase_if(nodes, [&](const ir::Ref& node) { return !is_among(node, kinds); });
        return wrap_nodes(nodes);
      },
      nb::arg().none(), nb::arg());
  m.def(
      "rewrite",
      [](nb::handle root, const Kinds& kinds, nb::handle change) {
        return wrap_node(rebuild(required_node(root), [&](const ir::Ref&, const ir::Ref& node) {
          return is_among(node, kinds) ? required_node(change(wrap_node(node))) : node;
        }));
      },
      nb::arg().none(), nb::arg(), nb::arg());
  for (auto [name, pass] : {std::pair("name_steps", &passes::name_steps),
                            {"inline_bindings", &passes::inline_bindings},
                            {"remove_dead_code", &passes::remove_dead_code},
                            {"merge_duplicates", &passes::merge_duplicates},
                            {"fold_constants", &compute_constants}})
    m.def(
        name, [run = pass](nb::handle root) { return wrap_node(run(required_node(root))); },
        nb::arg().none());
  m.def("define_composite", define_composite, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace ferrule::bindings
