#include "runtime/executor.h"

#include "support/error.h"

namespace ferrule::runtime {

Error index_error() {
  return {ErrorKind::Index, "an index is out of range for the tensor that it selects from"};
}

bool overlap(const Tensor& a, const Tensor& b) {
  auto first = reinterpret_cast<intptr_t>(a.data), second = reinterpret_cast<intptr_t>(b.data);
  return std::max(first, second) < std::min(first + a.byte_count(), second + b.byte_count());
}

std::vector<Tensor> Executor::run(std::span<const Tensor> inputs, const RunOptions& options) const {
  const Signature& ports = signature();
  if (!options.out.empty() && options.out.size() != ports.outputs.size()) {
    throw Error(ErrorKind::Value, "the model has {} outputs, but {} arrays were given for them",
                ports.outputs.size(), options.out.size());
  }
  for (size_t i = 0; i < options.out.size(); ++i) {
    auto refuse_overlap = [&](std::span<const Tensor> others, const std::vector<Port>& names,
                              const char* role) {
      for (size_t j = 0; j < std::min(others.size(), names.size()); ++j) {
        if (!overlap(options.out[i], others[j])) continue;
        throw Error(ErrorKind::Value, "the array given for output {} shares memory with {} {}",
                    quote(ports.outputs[i].name), role, quote(names[j].name));
      }
    };
    refuse_overlap(inputs, ports.inputs, "input");
    refuse_overlap(options.out.first(i), ports.outputs, "output");
  }
  return execute(inputs, options);
}

}  // namespace ferrule::runtime
