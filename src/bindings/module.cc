// The extension `ferrule._core`. It is private: python/ferrule checks arguments and is the public face.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings/arrays.h"
#include "driver/compile.h"
#include "import/onnx/import.h"

namespace ferrule::bindings {
namespace {

using runtime::Executor;
using runtime::Tensor;

/// Names in a model need not be UTF-8.
nb::object to_str(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  auto raise = [](ErrorKind kind, std::string_view message) {
    nb::object type = nb::module_::import_("ferrule._errors").attr("BY_KIND")[static_cast<size_t>(kind)];
    PyErr_SetObject(type.ptr(), to_str(message).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    raise(ErrorKind::Memory, "out of memory");
  }
}

nb::list describe_ports(const std::vector<runtime::Port>& ports) {
  nb::list result;
  for (const runtime::Port& port : ports) {
    nb::list shape;
    for (const runtime::Dim& dim : port.shape)
      shape.append(dim.size >= 0 ? nb::int_(dim.size) : to_str(dim.text));
    result.append(nb::make_tuple(to_str(port.name), to_str(numpy_name(port.dtype)), nb::tuple(shape)));
  }
  return result;
}

/// `source` is a path, or a serialised model.
std::unique_ptr<Executor> compile(nb::handle source, std::string target, std::string executor,
                                  import::ShapeSpecs shapes, std::vector<std::string> outputs,
                                  int64_t threads, bool cache, bool winograd) {
  import::Source model;
  if (nb::isinstance<nb::bytes>(source)) {
    auto bytes = nb::borrow<nb::bytes>(source);
    model.content = Bytes::from({bytes.c_str(), bytes.size()});
  } else {
    model = import::Source::from_file(nb::cast<std::filesystem::path>(source));
  }
  auto check_signals = [] {
    nb::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  nb::gil_scoped_release released;
  return driver::compile(model, {{std::move(shapes), std::move(outputs)},
                                 std::move(target),
                                 std::move(executor),
                                 threads,
                                 cache,
                                 winograd,
                                 check_signals});
}

/// Each entry of `inputs` and `out` is an array and the number of its dtype. An output that lies in a given
/// array comes back as that array.
nb::list run(const Executor& model, const nb::list& inputs, const nb::list& out, const Ints& donated) {
  auto borrow = [](const nb::list& entries, size_t i, Access access, const char* role,
                   const std::vector<runtime::Port>& ports) {
    return borrow_array(entries[i][0], static_cast<DType>(nb::cast<int>(entries[i][1])), access, role,
                        ports.at(i).name);
  };
  std::vector<Tensor> arguments, destinations, results;
  for (size_t i = 0; i < inputs.size(); ++i) {
    bool is_donated = contains(donated, static_cast<int64_t>(i));
    arguments.push_back(borrow(inputs, i, is_donated ? Access::Write : Access::Read,
                               is_donated ? "donated input" : "input", model.signature().inputs));
  }
  for (size_t i = 0; i < out.size(); ++i)
    destinations.push_back(borrow(out, i, Access::Write, "the array for output", model.signature().outputs));
  {
    nb::gil_scoped_release released;
    results = model.run(arguments, {destinations, donated});
  }
  nb::list arrays;
  for (size_t i = 0; i < results.size(); ++i)
    arrays.append(destinations.empty() ? to_numpy(std::move(results[i])) : nb::object(out[i][0]));
  return arrays;
}

void define_module(nb::module_& m) {
  nb::set_leak_warnings(false);  // Models that are still alive at exit are no leak.
  nb::register_exception_translator(translate_error);
  m.attr("version") = FERRULE_VERSION;
  m.def("dtype_number",
        [](const std::string& name) { return static_cast<int>(parse_dtype(name).value_or(DType::Unknown)); });
  m.def("onnx_operators", import::onnx::supported_operators);
  m.def("compile", compile);
  m.def("load", driver::load, nb::call_guard<nb::gil_scoped_release>());
  nb::class_<Executor>(m, "Executor")
      .def("inputs", [](const Executor& model) { return describe_ports(model.signature().inputs); })
      .def("outputs", [](const Executor& model) { return describe_ports(model.signature().outputs); })
      .def("run", run)
      .def("save", driver::save, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace
}  // namespace ferrule::bindings

NB_MODULE(_core, m) { ferrule::bindings::define_module(m); }
