#include <cstring>
#include <deque>

#include "ferrule/ferrule.h"
#include "runtime/machine.h"
#include "runtime/session.h"

// NOLINTBEGIN(readability-identifier-naming): the names are C's.
struct ferrule_model {
  std::shared_ptr<ferrule::runtime::Executor> executor;
  std::vector<ferrule_port> inputs, outputs;
  std::deque<ferrule::Ints> shapes;  ///< What the ports point to.
};

struct ferrule_results {
  std::vector<ferrule::runtime::Value> values;
  std::vector<ferrule_tensor> tensors;
};
// NOLINTEND(readability-identifier-naming)

namespace ferrule::runtime {
namespace {

static_assert(FERRULE_F64 == static_cast<int>(DType::F64));
static_assert(FERRULE_ERROR_INTERNAL == 1 + static_cast<int>(ErrorKind::Internal));

thread_local std::string last_error;

/// No exception may reach C.
template <class Body>
ferrule_status guarded(const Body& body) noexcept {
  try {
    body();
    return FERRULE_OK;
  } catch (const Error& error) {
    last_error = error.what();
    return static_cast<ferrule_status>(1 + static_cast<int>(error.kind()));
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return FERRULE_ERROR_MEMORY;
  } catch (const std::exception& error) {
    last_error = error.what();
  } catch (...) {
    last_error = "an exception of an unknown type";
  }
  return FERRULE_ERROR_INTERNAL;
}

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) throw Error(ErrorKind::Value, "{} is null", name);
  return pointer;
}

/// C may hold any number in an enum, but C++ may not read it as one.
std::optional<DType> to_dtype(const ferrule_dtype& dtype) {
  std::underlying_type_t<ferrule_dtype> number = 0;
  std::memcpy(&number, &dtype, sizeof number);
  return number <= FERRULE_F64 ? std::optional(static_cast<DType>(number)) : std::nullopt;
}

/// Has no dtype if it is left out.
Tensor borrow_tensor(const ferrule_tensor& tensor) {
  std::optional<DType> dtype = to_dtype(tensor.dtype);
  if (!dtype) throw Error(ErrorKind::Type, "its dtype is not one of ferrule_dtype");
  if (dtype == DType::Unknown) return {};
  if (tensor.rank < 0) throw Error(ErrorKind::Value, "its rank is {}", tensor.rank);
  Ints shape(tensor.rank > 0 ? given(tensor.shape, "its shape") : tensor.shape, tensor.shape + tensor.rank);
  std::optional<int64_t> bytes = dense_bytes(*dtype, shape);
  if (!bytes) throw Error(ErrorKind::Value, "no tensor has the shape {}", bracketed(shape));
  if (*bytes > 0) given(tensor.data, "its data");
  if (reinterpret_cast<uintptr_t>(tensor.data) % byte_size(*dtype) != 0)
    throw Error(ErrorKind::Value, "its data is not aligned to {} bytes", byte_size(*dtype));
  return {*dtype, std::move(shape), tensor.data, nullptr, /*borrowed=*/true};
}

std::vector<Tensor> borrow_tensors(const ferrule_tensor* tensors, size_t count,
                                   const std::vector<Port>& ports, const char* role) {
  if (count != ports.size())
    throw Error(ErrorKind::Type, "the model has {} {}s, but {} were given", ports.size(), role, count);
  std::vector<Tensor> borrowed;
  for (size_t i = 0; i < count; ++i) {
    try {
      borrowed.push_back(borrow_tensor(given(tensors, "the list")[i]));
    } catch (const Error& error) {
      throw error.within(fmt::format("{} {}", role, quote(ports[i].name)));
    }
  }
  return borrowed;
}

Value run_model(const ferrule_model& model, const ferrule_tensor* inputs, size_t count,
                std::span<const Tensor> out) {
  return run_on(*model.executor, borrow_tensors(inputs, count, model.executor->signature().inputs, "input"),
                {out});
}

Value owned_output(const Value& output, const Port& port) {
  if (!output.is_tensor()) {
    throw Error(ErrorKind::Unsupported, "output {} is {}, and the C interface gives only tensors",
                quote(port.name), describe(output));
  }
  return owned(output);
}

ferrule_model* with_ports(std::shared_ptr<Executor> executor) {
  auto model = std::make_unique<ferrule_model>();
  model->executor = std::move(executor);
  auto describe_port = [&](const Port& port) {
    bool has_rank = port.kind == PortKind::Tensor;
    const Ints& shape = model->shapes.emplace_back(map(port.shape, [](const Dim& dim) { return dim.size; }));
    return ferrule_port{port.name.c_str(),
                        port.type.c_str(),
                        static_cast<ferrule_dtype>(port.kind < PortKind::Other ? port.dtype : DType::Unknown),
                        has_rank ? static_cast<int32_t>(shape.size()) : -1,
                        has_rank ? shape.data() : nullptr,
                        port.takes_nothing() ? 1 : 0};
  };
  model->inputs = map(model->executor->signature().inputs, describe_port);
  model->outputs = map(model->executor->signature().outputs, describe_port);
  return model.release();
}

ferrule_status open_model(int32_t threads, uint32_t flags, ferrule_model** result,
                          const std::function<std::shared_ptr<Machine>(const LoadOptions&)>& load) {
  return guarded([&] {
    *given(result, "the place for the model") = nullptr;
    if ((flags & ~(FERRULE_SKIP_WEIGHT_CHECKS | FERRULE_MAP_WEIGHTS)) != 0)
      throw Error(ErrorKind::Value, "unknown flags {:#x}", flags);
    *result = with_ports(load({.threads = threads,
                               .verify_weights = (flags & FERRULE_SKIP_WEIGHT_CHECKS) == 0,
                               .mapped = (flags & FERRULE_MAP_WEIGHTS) != 0}));
  });
}

}  // namespace

extern "C" {

const char* ferrule_version() { return FERRULE_VERSION; }

const char* ferrule_last_error() { return last_error.c_str(); }

size_t ferrule_dtype_size(ferrule_dtype dtype) {
  DType known = to_dtype(dtype).value_or(DType::Unknown);
  return known == DType::Unknown ? 0 : byte_size(known);
}

ferrule_status ferrule_load(const char* path, int32_t threads, uint32_t flags, ferrule_model** model) {
  return open_model(threads, flags, model,
                    [&](const LoadOptions& options) { return load_model(given(path, "the path"), options); });
}

ferrule_status ferrule_load_memory(const void* bytes, size_t size, int32_t threads, uint32_t flags,
                                   ferrule_model** model) {
  return open_model(threads, flags, model, [&](const LoadOptions& options) {
    InputFile artifact(Bytes{{static_cast<const char*>(given(bytes, "the memory")), size}});
    return load_model(artifact, "the model", options);
  });
}

ferrule_status ferrule_session(const ferrule_model* model, const int32_t* sources, ferrule_model** session) {
  return guarded([&] {
    *given(session, "the place for the session") = nullptr;
    const Signature& ports = given(model, "the model")->executor->signature();
    Ints state = sources != nullptr ? Ints(sources, sources + ports.inputs.size()) : state_by_names(ports);
    *session = with_ports(make_session(model->executor, std::move(state)));
  });
}

void ferrule_model_free(ferrule_model* model) { delete model; }

size_t ferrule_input_count(const ferrule_model* model) { return model != nullptr ? model->inputs.size() : 0; }

size_t ferrule_output_count(const ferrule_model* model) {
  return model != nullptr ? model->outputs.size() : 0;
}

const ferrule_port* ferrule_input(const ferrule_model* model, size_t index) {
  return index < ferrule_input_count(model) ? &model->inputs[index] : nullptr;
}

const ferrule_port* ferrule_output(const ferrule_model* model, size_t index) {
  return index < ferrule_output_count(model) ? &model->outputs[index] : nullptr;
}

ferrule_status ferrule_run(const ferrule_model* model, const ferrule_tensor* inputs, size_t input_count,
                           ferrule_results** results) {
  return guarded([&] {
    *given(results, "the place for the results") = nullptr;
    const Signature& ports = given(model, "the model")->executor->signature();
    Value result = run_model(*model, inputs, input_count, {});
    auto made = std::make_unique<ferrule_results>();
    for (const Value& output : ports.outputs_of(result))
      made->values.push_back(owned_output(output, ports.outputs[made->values.size()]));
    made->tensors = map(made->values, [](const Value& value) {
      return ferrule_tensor{value.data(), static_cast<ferrule_dtype>(value.dtype()),
                            static_cast<int32_t>(value.shape().size()), value.shape().data()};
    });
    *results = made.release();
  });
}

ferrule_status ferrule_run_into(const ferrule_model* model, const ferrule_tensor* inputs, size_t input_count,
                                const ferrule_tensor* outputs, size_t output_count) {
  return guarded([&] {
    const Signature& ports = given(model, "the model")->executor->signature();
    run_model(*model, inputs, input_count, borrow_tensors(outputs, output_count, ports.outputs, "output"));
  });
}

const ferrule_tensor* ferrule_result(const ferrule_results* results, size_t index) {
  return results != nullptr && index < results->tensors.size() ? &results->tensors[index] : nullptr;
}

void ferrule_results_free(ferrule_results* results) { delete results; }

}  // extern "C"

}  // namespace ferrule::runtime
