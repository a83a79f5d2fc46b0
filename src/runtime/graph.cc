// Runs a program that is one region. Its kernels write straight into the caller's or a donor's memory.

#include "runtime/machine.h"

namespace ferrule::runtime {
namespace {

/// Whether nothing reads `input` once `output` starts being written.
bool can_reuse(const Region& region, int64_t input, size_t output) {
  auto is_input = [&](int32_t buffer) {
    return region.buffers[buffer].place == Place::Input && region.buffers[buffer].index == input;
  };
  if (std::ranges::any_of(region.results, is_input, &Result::buffer)) return false;
  bool written = false;
  for (const Launch& launch : region.launches) {
    written = written || launch.buffers.back() == region.results[output].buffer;
    if (written && std::ranges::any_of(launch.buffers, is_input)) return false;
  }
  return true;
}

}  // namespace

Value Machine::run_graph(State& state, std::span<Value> inputs, const RunOptions& options) const {
  const Region& region = program_.regions[0];
  state.workspace.enter(0, state.symbols);

  pool::Vector<Value> outputs(region.results.size());
  Device* device = state.workspace.device();
  auto can_take = [&](int64_t input, size_t output) {
    const Value& given = inputs[input];
    auto is_given = [&](const Value& other) { return other.object() == given.object(); };
    return given.kind() == ValueKind::Tensor && expect<TensorObject>(given, "").is_donated &&
           expect<TensorObject>(given, "").lies_only_on(device) &&
           given.dtype() == state.workspace.result_dtype(output) &&
           std::ranges::equal(given.shape(), state.workspace.result_shape(output)) &&
           std::ranges::none_of(outputs, is_given);
  };
  // An update in place saves the most, so those choose first.
  for (size_t i = 0; i < outputs.size() && !options.donated.empty() && options.out.empty(); ++i) {
    if (int32_t input = region.results[i].updated_input; input >= 0 && can_take(input, i))
      outputs[i] = inputs[input];
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].is_tensor()) continue;
    auto donor = std::ranges::find_if(
        options.donated, [&](int64_t input) { return can_take(input, i) && can_reuse(region, input, i); });
    DType dtype = state.workspace.result_dtype(i);
    std::span<const int64_t> shape = state.workspace.result_shape(i);
    if (!options.out.empty()) {
      signature().check_destination(i, options.out[i], dtype, shape);
      outputs[i] = to_value(options.out[i]);
      continue;
    }
    try {
      outputs[i] = donor != options.donated.end() ? inputs[*donor]
                                                  : state.workspace.make_result(i, !options.stays_on_device);
    } catch (Error& error) {
      throw error.at(
          {"", fmt::format("output {} of shape {}", quote(signature().outputs[i].name), bracketed(shape))});
    }
  }

  if (device != nullptr) {
    state.workspace.run_on_device(inputs, outputs);
  } else {
    state.addresses.clear();
    for (const Value& input : inputs) state.addresses.push_back(input.data());
    for (const Value& output : outputs) state.addresses.push_back(output.data());
    std::span<void* const> addresses = state.addresses;
    state.workspace.run(addresses.first(inputs.size()), addresses.subspan(inputs.size()));
  }
  return signature().returns_tuple ? Value::tuple(outputs) : std::move(outputs[0]);
}

}  // namespace ferrule::runtime
