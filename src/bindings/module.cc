// The extension `ferrule._core`. It is private: python/ferrule checks arguments and is the public face.

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings/fields.h"
#include "bindings/values.h"
#include "driver/compile.h"
#include "emit/interface.h"
#include "ferrule/ferrule.h"
#include "import/tensorflow/import.h"
#include "import/tflite/import.h"
#include "ir/walk.h"
#include "kernels/generators.h"
#include "kernels/scheduled_graph.h"
#include "runtime/device.h"
#include "runtime/format/artifact.h"
#include "runtime/machine.h"
#include "runtime/session.h"
#include "runtime/thread_pool.h"
#include "support/hash.h"
#include "support/interrupt.h"
#include "support/scope_exit.h"
#include "tools/roofline.h"

namespace ferrule::bindings {
namespace {

using runtime::Executor;

/// The executor is C++'s to own, since closures keep it alive.
struct Model {
  std::shared_ptr<Executor> executor;
  int64_t threads;  ///< As asked for, so that 0 means every core on another machine too.
};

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
    result.append(nb::make_tuple(to_str(port.name), from_dtype(port.dtype), nb::tuple(shape),
                                 to_str(port.type), static_cast<int>(port.kind), port.takes_nothing(),
                                 to_str(port.convention)));
  }
  return result;
}

/// A path, a serialised model, a module, a schedule, or the tuple that `_tensorflow.py` makes of a function.
import::Source to_source(nb::handle source) {
  if (nb::isinstance<nb::tuple>(source)) {
    import::Source graph = to_source(source[0]);
    graph.traced = {nb::cast<import::NamedTensors>(source[1]), nb::cast<import::NamedTensors>(source[2])};
    for (auto [name, array] : nb::cast<nb::dict>(source[3]))
      graph.traced->captures[from_str(name)] = borrow_array(array, Access::Read).value();
    graph.traced->read_table = [source](const std::string& name, DType keys, DType values) {
      nb::gil_scoped_acquire held;
      nb::object found = source[4](to_str(name), to_str(numpy_name(keys)), to_str(numpy_name(values)));
      return std::pair(borrow_array(found[0], Access::Read).value(),
                       borrow_array(found[1], Access::Read).value());
    };
    return graph;
  }
  if (nb::isinstance<kernels::ScheduledGraph>(source))
    return {.module = as_module(nb::cast<const kernels::ScheduledGraph&>(source).function())};
  if (nb::hasattr(source, "write_module")) return to_source(source.attr("write_module")());
  if (nb::isinstance<nb::bytes>(source)) {
    auto bytes = nb::borrow<nb::bytes>(source);
    return {Bytes::from({bytes.c_str(), bytes.size()})};
  }
  if (nb::isinstance<nb::str>(source))
    return import::Source::from_file(nb::cast<std::filesystem::path>(source));
  return {.module = expect<ir::Module>(to_node(source), "the source")};
}

driver::CompileOptions make_options(std::string target, std::string executor, import::ShapeSpecs shapes,
                                    std::vector<std::string> outputs, std::string entry,
                                    std::vector<std::string> inputs, std::string signature, int64_t threads,
                                    bool cache, bool winograd) {
  return {{std::move(shapes), std::move(outputs), std::move(entry), std::move(inputs), std::move(signature)},
          std::move(target),
          std::move(executor),
          threads,
          cache,
          winograd};
}

/// `calibrate` runs an executor on the samples, and `report` takes a text. Both must outlive the options.
void set_calibration(driver::CompileOptions& options, nb::handle calibrate, nb::handle report) {
  options.calibration = [calibrate](std::shared_ptr<Executor> model) {
    nb::gil_scoped_acquire held;
    calibrate(Model{std::move(model), 0});
  };
  options.report = [report](const std::string& text) {
    nb::gil_scoped_acquire held;
    report(to_str(text));
  };
}

Model compile(nb::handle source, const driver::CompileOptions& options) {
  import::Source model = to_source(source);
  nb::gil_scoped_release released;
  return {driver::compile(std::move(model), options), options.threads};
}

nb::object lower(nb::handle source, const driver::CompileOptions& options, bool optimizes) {
  driver::Stage stage = optimizes ? driver::Stage::Optimized : driver::Stage::Imported;
  return wrap_node(ir::Ref::make(driver::lower(to_source(source), options, stage)));
}

/// Pairs of a generator's name and a kind of operand.
nb::list paired(const kernels::Generator& generator, const kernels::OperandKinds& kinds) {
  nb::list pairs;
  for (const std::string& kind : kinds) pairs.append(nb::make_tuple(generator.name, kind));
  return pairs;
}

nb::list generators_offered() {
  nb::list pairs;
  for (const kernels::Generator& generator : kernels::all_generators())
    pairs.extend(paired(generator, generator.accepts));
  return pairs;
}

nb::list generators_met(nb::handle source, const driver::CompileOptions& options) {
  Target target = driver::targets_of(options)[0];
  nb::list pairs;
  walk(ir::Ref::make(driver::lower(to_source(source), options, driver::Stage::Optimized)),
       [&](const ir::Ref& node) {
         if (const auto* function = node.as<ir::Function>(); function != nullptr && function->fused) {
           loop::Kernel unused;
           kernels::Group group(*function, unused);
           for (const auto& [row, variant] : variants_for(group, target))
             pairs.extend(paired(*row, operand_kinds(group)));
         }
         return !is_type(node.kind());
       });
  return pairs;
}

nb::bytes to_bytes(const Model& model) {
  std::string artifact;
  write_program(model.executor->program(), [&](std::string_view piece) { artifact += piece; });
  return nb::bytes(artifact.data(), artifact.size());
}

/// From a path, or an array of bytes.
Model load(nb::handle artifact, int64_t threads, bool verify_weights, bool mapped) {
  runtime::LoadOptions options{threads, verify_weights, mapped};
  if (nb::isinstance<nb::str>(artifact)) {
    auto path = nb::cast<std::filesystem::path>(artifact);
    nb::gil_scoped_release released;
    return {runtime::load_model(path, options), threads};
  }
  runtime::Tensor content = borrow_array(artifact, Access::Read).value();
  nb::gil_scoped_release released;
  return {runtime::load_model(InputFile(Bytes{content.bytes()}), "the model", options), threads};
}

/// The model need not suit this machine: it may only be passing through.
Model unpickle(const nb::bytes& artifact, int64_t threads) {
  nb::gil_scoped_release released;
  InputFile content(Bytes{{artifact.c_str(), artifact.size()}});
  runtime::Program program = runtime::read_program(content, "the pickled model", {.threads = threads});
  return {std::make_shared<runtime::Machine>(std::move(program), runtime::resolve_threads(threads)), threads};
}

runtime::Tensor writable(nb::handle array) {
  if (std::optional<runtime::Tensor> tensor = borrow_array(array, Access::Write)) return std::move(*tensor);
  throw Error(ErrorKind::Type, "it must be an array, not {}", type_name_of(array));
}

template <class Convert>
auto about(const char* role, const runtime::Port& port, Convert convert) {
  try {
    return convert();
  } catch (const Error& error) {
    throw error.within(fmt::format("{} {}", role, quote(port.name)));
  }
}

/// `first` has an array or None for each input.
Model make_session(const Model& model, Ints sources, const nb::list& first) {
  std::vector<runtime::Value> values;
  for (nb::handle array : first)
    values.push_back(array.is_none() ? runtime::Value()
                                     : to_value(borrow_array(array, Access::Read).value()));
  return {runtime::make_session(model.executor, std::move(sources), std::move(values)), model.threads};
}

using Objects = std::span<PyObject* const>;

/// They are borrowed from a list or a tuple.
runtime::pool::Vector<PyObject*> items_of(const auto& sequence) {
  runtime::pool::Vector<PyObject*> items;
  for (nb::handle item : sequence) items.push_back(item.ptr());
  return items;
}

/// The result, unless it went into the arrays of `out`.
nb::object run(const Model& model, Objects inputs, Objects out = {}, const Ints& donated = {},
               bool on_device = false) {
  const runtime::Signature& ports = model.executor->signature();
  if (on_device && model.executor->device().empty())
    throw Error(ErrorKind::Value, "the results cannot stay on a device, as the model was compiled for a CPU");
  Lender lender;
  runtime::pool::Vector<runtime::Value> arguments;
  std::vector<runtime::Tensor> destinations;
  for (size_t i = 0; i < inputs.size(); ++i) {
    bool is_donated = contains(donated, static_cast<int64_t>(i));
    arguments.push_back(about(is_donated ? "donated input" : "input", ports.inputs.at(i), [&] {
      if (!is_donated) return lender.lend(inputs[i]);
      std::optional<runtime::Value> shared = share_device_array(inputs[i]);
      return shared ? std::move(*shared) : to_value(writable(inputs[i]));
    }));
  }
  destinations.reserve(out.size());
  for (size_t i = 0; i < out.size(); ++i)
    destinations.push_back(
        about("the array for output", ports.outputs.at(i), [&] { return writable(out[i]); }));
  runtime::Value result;
  {
    nb::gil_scoped_release released;
    result = model.executor->run(arguments, {destinations, donated, nullptr, on_device});
  }
  arguments.clear();
  return destinations.empty()
             ? to_python(std::move(result),
                         on_device ? &runtime::Device::named(model.executor->device()) : nullptr)
             : nb::none();
}

// Nearly every call passes just numpy arrays, and the package need not look at those. These give None for the
// rest.

nb::object call_with_arrays(const Model& model, Objects inputs) {
  bool are_plain =
      inputs.size() == model.executor->signature().inputs.size() &&
      std::ranges::none_of(inputs, [](PyObject* x) { return plain_array_dtype(x) == DType::Unknown; });
  return are_plain ? run(model, inputs) : nb::none();
}

nb::object run_with_arrays(const Model& model, const nb::tuple& names, nb::handle inputs) {
  if (!PyDict_CheckExact(inputs.ptr()) || nb::len(inputs) != names.size()) return nb::none();
  runtime::pool::Vector<PyObject*> arrays;
  for (nb::handle name : names) arrays.push_back(PyDict_GetItem(inputs.ptr(), name.ptr()));
  nb::object result = contains(arrays, nullptr) ? nb::none() : call_with_arrays(model, arrays);
  if (result.is_none()) return result;
  if (model.executor->signature().returns_tuple) return nb::list(result);
  nb::list alone;
  alone.append(result);
  return alone;
}

/// What this thread's work calls besides Python's signal handlers, to learn whether it should stop.
thread_local nb::handle stop_check;

nb::object call_checking(nb::handle check, nb::handle work) {
  ScopeExit restore([outer = std::exchange(stop_check, check)] { stop_check = outer; });
  return work();
}

void define_module(nb::module_& m) {
  nb::set_leak_warnings(false);  // Models that are still alive at exit are no leak.
  nb::register_exception_translator(translate_error);
  set_interrupt_check(check_signals);
  m.attr("version") = ferrule_version();
  m.attr("condition_prefix") = to_str(emit::condition_prefix);
  define_values(m);
  define_ir(m);
  define_builder(m);
  define_rewriting(m);
  nb::module_ te = m.def_submodule("te");
  define_te(te);
  define_devices(m);
  define_command(m);
  define_onnx(m);
  m.def("call_checking", call_checking);
  m.def("checksum", [](const nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>& bytes) {
    return hash_bytes({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  });
  m.def("tflite_operators", import::tflite::supported_operators);
  m.def("tensorflow_operators", import::tensorflow::supported_operators);
  nb::class_<driver::CompileOptions>(m, "Options")
      .def_rw("tuning", &driver::CompileOptions::tuning)
      .def_rw("precision", &driver::CompileOptions::precision)
      .def_rw("tolerance", &driver::CompileOptions::tolerance)
      .def("with_inputs",
           [](driver::CompileOptions options, import::ShapeSpecs shapes,
              const std::vector<std::string>& more) {
             options.shapes = std::move(shapes);
             options.inputs = concat(std::move(options.inputs), more);
             return options;
           })
      .def("set_calibration", set_calibration, nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def_rw("metadata", &driver::CompileOptions::metadata);
  m.def("make_options", make_options);
  m.def("compile", compile);
  m.def("lower", lower);
  m.def("generators_offered", generators_offered);
  m.def("generators_met", generators_met);
  nb::class_<tools::Roofline>(m, "Roofline")
      .def(nb::init<int>())
      .def("bytes_per_second", &tools::Roofline::bytes_per_second)
      .def("multiply", &tools::Roofline::multiply, nb::call_guard<nb::gil_scoped_release>());
  m.def("load", load);
  m.def("unpickle", unpickle);
  nb::class_<Model>(m, "Executor")
      .def_ro("threads", &Model::threads)
      .def("to_bytes", to_bytes)
      .def("inputs", [](const Model& model) { return describe_ports(model.executor->signature().inputs); })
      .def("outputs", [](const Model& model) { return describe_ports(model.executor->signature().outputs); })
      .def("conditions",
           [](const Model& model) {
             return map(emit::size_conditions(model.executor->program()),
                        [](const std::string& condition) { return to_str(condition); });
           })
      .def("metadata",
           [](const Model& model) {
             nb::dict entries;
             for (const auto& [key, value] : model.executor->signature().metadata)
               entries[to_str(key)] = to_str(value);
             return entries;
           })
      .def("state_by_names", [](const Model& model) { return state_by_names(model.executor->signature()); })
      .def("session", make_session)
      .def("returns_tuple", [](const Model& model) { return model.executor->signature().returns_tuple; })
      .def("device", [](const Model& model) { return model.executor->device(); })
      .def("device_code",
           [](const Model& model) {
             return map(model.executor->program().device_kernels, [](const runtime::DeviceKernel& kernel) {
               return nb::bytes(kernel.code.data(), kernel.code.size());
             });
           })
      .def("run",
           [](const Model& model, const nb::list& inputs, const nb::list& out, const Ints& donated,
              bool on_device) { return run(model, items_of(inputs), items_of(out), donated, on_device); })
      .def("call_with_arrays",
           [](const Model& model, const nb::tuple& inputs) {
             return call_with_arrays(model, items_of(inputs));
           })
      .def("run_with_arrays", run_with_arrays, nb::arg(), nb::arg().none())
      .def("save", [](const Model& model, const std::filesystem::path& path) {
        nb::gil_scoped_release released;
        driver::save(*model.executor, path);
      });
}

}  // namespace

void check_signals() {
  nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  if (stop_check.is_valid()) stop_check();
}

}  // namespace ferrule::bindings

NB_MODULE(_core, m) { ferrule::bindings::define_module(m); }
