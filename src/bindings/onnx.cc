#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/fields.h"
#include "bindings/values.h"
#include "import/onnx/import.h"

namespace ferrule::bindings {
namespace {

/// As `Declared` in _onnx_outline.py.
nb::list declared_ports(const std::vector<import::onnx::ValueInfoProto>& ports) {
  nb::list all;
  for (const import::onnx::ValueInfoProto& port : ports) {
    nb::list shape;
    for (const import::DimSpec& dim : port.shape.value_or(std::vector<import::DimSpec>())) {
      const auto* name = std::get_if<std::string>(&dim);
      shape.append(name == nullptr ? nb::int_(std::get<int64_t>(dim))
                   : name->empty() ? nb::none()
                                   : to_str(*name));
    }
    all.append(nb::make_tuple(to_str(port.name), port.element_type,
                              port.shape ? nb::object(shape) : nb::none(), port.is_optional, port.is_sequence,
                              port.key_type));
  }
  return all;
}

nb::object onnx_outline(const nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>& content) {
  auto outline = import::onnx::outline_of({reinterpret_cast<const char*>(content.data()), content.size()});
  if (!outline) return nb::none();
  const auto& [model, graph] = *outline;
  return nb::make_tuple(declared_ports(graph.inputs), declared_ports(graph.initialized_inputs),
                        declared_ports(graph.outputs), to_str(model.producer), to_str(graph.name),
                        to_str(model.domain), to_str(model.description), to_str(graph.description),
                        model.version);
}

}  // namespace

void define_onnx(nb::module_& m) {
  m.def("onnx_operators", import::onnx::supported_operators);
  m.def("onnx_outline", onnx_outline);
}

}  // namespace ferrule::bindings
