#include "runtime/executor.h"

#include "runtime/device.h"
#include "support/fork_safe_mutex.h"
#include "support/scope_exit.h"

namespace ferrule::runtime {
namespace {

thread_local const Executor* running_executor = nullptr;

/// The device, if the tensor is not on the host, and the address.
std::pair<const Device*, uint64_t> place_of(const Value& tensor) {
  if (tensor.kind() == ValueKind::Scalar || expect<TensorObject>(tensor, "").is_on_host())
    return {nullptr, reinterpret_cast<uintptr_t>(tensor.data())};
  std::shared_ptr<const DeviceMemory> memory = expect<TensorObject>(tensor, "").device_copy();
  return memory != nullptr ? std::pair(&memory->device, memory->address) : std::pair<Device*, uint64_t>();
}

void refuse_overlap(const Signature& ports, std::span<const Value> out, std::span<const Value> inputs) {
  for (size_t i = 0; i < out.size(); ++i) {
    auto compare = [&](std::span<const Value> others, const std::vector<Port>& names, const char* role) {
      for (size_t j = 0; j < std::min(others.size(), names.size()); ++j) {
        if (!overlaps_part(out[i], others[j])) continue;
        throw Error(ErrorKind::Value, "the array given for output {} shares memory with {} {}",
                    quote(ports.outputs[i].name), role, quote(names[j].name));
      }
    };
    compare(inputs, ports.inputs, "input");
    compare(out.first(i), ports.outputs, "output");
  }
}

}  // namespace

bool overlap(const Value& a, const Value& b) {
  if (!a.is_tensor() || !b.is_tensor()) return false;
  auto [own, first] = place_of(a);
  auto [other, second] = place_of(b);
  return own == other && std::max(first, second) < std::min(first + byte_count(a), second + byte_count(b));
}

bool overlaps_part(const Value& array, const Value& value) {
  for (std::vector pending = {&value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    if (overlap(array, *next)) return true;
    if (!has_items(*next)) continue;
    for (const Value& item : next->items()) pending.push_back(&item);
  }
  return false;
}

uint64_t Executor::count_draw(int64_t seed) {
  static std::map<int64_t, uint64_t> outside_any_run;
  std::lock_guard lock(fork_safe_mutex<Executor>());
  return (running_executor != nullptr ? running_executor->draws_ : outside_any_run)[seed]++;
}

Value Executor::run(std::span<Value> inputs, const RunOptions& options) const {
  ScopeExit leave([outer = std::exchange(running_executor, this)] { running_executor = outer; });
  if (options.out.empty()) return execute(inputs, options);
  const Signature& ports = signature();
  if (options.out.size() != ports.outputs.size()) {
    throw Error(ErrorKind::Value, "the model has {} outputs, but {} arrays were given for them",
                ports.outputs.size(), options.out.size());
  }
  refuse_overlap(ports, map(options.out, to_value), inputs);
  Value result = execute(inputs, options);
  std::span<const Value> outputs = ports.outputs_of(result);
  for (size_t i = 0; i < outputs.size(); ++i) {
    ports.check_destination(i, options.out[i], outputs[i].dtype(), outputs[i].shape());
    if (outputs[i].data() != options.out[i].data) options.out[i].copy_from(outputs[i].data());
  }
  return result;
}

std::vector<Value> as_arguments(const std::vector<Tensor>& inputs) {
  return map(inputs,
             [](const Tensor& input) { return input.dtype == DType::Unknown ? Value() : to_value(input); });
}

Value run_on(const Executor& model, const std::vector<Tensor>& inputs, const RunOptions& options) {
  std::vector<Value> arguments = as_arguments(inputs);
  return model.run(arguments, options);
}

}  // namespace ferrule::runtime
