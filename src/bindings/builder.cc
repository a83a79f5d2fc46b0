// Lends the importers' builder to the PyTorch importer, which has to be written in Python.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/fields.h"
#include "import/distinct.h"
#include "import/random.h"
#include "import/sizes.h"
#include "ir/walk.h"
#include "ops/fourier.h"

namespace ferrule::bindings {
namespace {

using ir::Builder;

ir::Exprs to_nodes(const nb::list& objects) {
  ir::Exprs nodes;
  for (nb::handle object : objects) nodes.push_back(to_expression(object));
  return nodes;
}

nb::object call_named(Builder& builder, const std::string& name, const nb::list& args,
                      const nb::dict& given) {
  const ir::OpDef& op = ir::op_named(name);
  return wrap_node(builder.call(op, to_attrs(given, op), to_nodes(args)));
}

nb::tuple dtype_and_shape(nb::handle atom) {
  ir::TensorInfo info = info_of(to_expression(atom));
  return nb::make_tuple(from_dtype(info.dtype), wrap_dims(info.shape));
}

/// Unlike `ir.Constant`, it copies nothing: a program copies what it keeps.
nb::object borrowed_constant(nb::handle array) {
  if (std::optional<runtime::Tensor> tensor = borrow_array(array, Access::Read))
    return wrap_node(ir::make_constant(std::move(*tensor)));
  throw Error(ErrorKind::Type, "a weight must be an array, not {}", type_name_of(array));
}

/// The value takes the builder's origin, in place of a line of Python.
void bind_value(Builder& builder, nb::handle pattern, nb::handle value) {
  dispatch(to_expression(value), [&](auto node) {
    builder.bind(ir::Pattern(to_node(pattern)), ir::Expr(ir::Ref::make(std::move(node), builder.origin())));
  });
}

nb::object draw(Builder& builder, const std::string& distribution, nb::handle dtype, const nb::list& sizes) {
  ir::Dims shape;
  for (nb::handle size : sizes) shape.push_back(to_dim(size));
  import::RandomSource source(builder, std::nullopt);
  return wrap_node((distribution == "normal"    ? source.normal(to_dtype(dtype), shape)
                    : distribution == "uniform" ? source.uniform(to_dtype(dtype), shape)
                                                : source.bits(shape))
                       .atom());
}

/// `parts` has the real part, and the imaginary one unless it is zero.
nb::tuple transform(Builder& builder, const nb::list& parts, nb::handle count, bool is_inverse) {
  ops::Complex x{{builder, to_expression(parts[0])}};
  if (parts.size() > 1) x.im = {builder, to_expression(parts[1])};
  ops::Complex y = fourier_transform(x, to_dim(count), is_inverse);
  return wrap_nodes({y.re.atom(), y.im.atom()});
}

nb::tuple distinct_rows(Builder& builder, nb::handle rows) {
  import::Distinct found = import::find_distinct({builder, to_expression(rows)}, {.sorts = true});
  return wrap_nodes({found.first.atom(), found.numbers.atom(), found.counts.atom()});
}

}  // namespace

void define_builder(nb::module_& m) {
  nb::class_<Builder>(m, "Builder")
      .def(nb::init<>())
      .def_static("dtype_and_shape", dtype_and_shape)
      .def_static("constant", borrowed_constant)
      .def("set_origin", [](Builder& b, nb::handle place) { b.set_origin({"", printable(from_str(place))}); })
      .def("call", call_named)
      .def("scalar",
           [](Builder& b, nb::handle value, nb::handle dtype) {
             return wrap_node(b.scalar(cast(to_dtype(dtype), to_dim(value))));
           })
      .def("require", [](Builder& b, nb::handle condition,
                         nb::handle message) { b.require(to_dim(condition), printable(from_str(message))); })
      .def("read_integer",
           [](Builder& b, nb::handle atom, bool is_size) {
             import::Sign sign = is_size ? import::Sign::NonNegative : import::Sign::Any;
             return wrap_dim(import::read_integers({b, to_expression(atom)}, sign).at(0));
           })
      .def("draw", draw)
      .def("fourier_transform", transform)
      .def("distinct_rows", distinct_rows)
      .def("bind", bind_value)
      .def("block",
           [](Builder& b, const nb::callable& write) {
             return wrap_node(b.block([&] { return to_expression(write()); }));
           })
      .def("finish", [](const Builder& b, const nb::list& params, const nb::list& results,
                        std::vector<std::string> names) {
        return wrap_node(ir::Ref::make(b.finish(to_nodes(params), to_nodes(results), std::move(names))));
      });
}

}  // namespace ferrule::bindings
