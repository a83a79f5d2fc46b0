#include "driver/kernel_set.h"

#include <cstdio>
#include <cstdlib>
#include <unordered_set>

#include "arith/print.h"
#include "codegen/native.h"
#include "ir/op.h"
#include "ir/structural.h"

namespace ferrule::driver {
namespace {

/// Its number, then its first few distinct operators: a name that means something in a profile.
std::string kernel_name(size_t number, const ir::Function& group) {
  std::vector<std::string> ops;
  for (const ir::Binding& binding : group.bindings()) {
    const std::string& op = binding.value.get<ir::OpCall>().op->name;
    if (ops.size() < 6 && !contains(ops, op)) ops.push_back(op);
  }
  return fmt::format("k{}_{}", number, join(ops, "_"));
}

}  // namespace

int32_t KernelSet::add(const ir::Expr& call) {
  const ir::Expr& callee = call.get<ir::Call>().callee;
  // Kernels take the program's own symbols, so it matters which ones they mention.
  std::string key = fingerprint(callee) + join(size_vars(callee), ",",
                                               [](const ir::Dim& var) { return std::to_string(var->value); });
  auto [entry, is_new] = numbers_.try_emplace(std::move(key), static_cast<int32_t>(kernels_.size()));
  if (!is_new) return entry->second;
  try {
    kernels_.push_back(generate_(callee.get<ir::Function>()));
  } catch (Error& error) {
    throw error.at(call.origin());
  }
  kernels_.back().name = kernel_name(entry->second, callee.get<ir::Function>());
  return entry->second;
}

Bytes KernelSet::compile(const Context& context) const {
  if (wants_dump("loops")) {
    for (const loop::Kernel& kernel : kernels_) std::fputs(to_string(kernel).c_str(), stderr);
  }
  return Bytes::from(codegen::compile_native(kernels_, context.target, context.threads, [&](size_t done) {
    context.progress("compiling kernels", done, kernels_.size());
  }));
}

Interface::Interface(const ir::Function& function) {
  auto describe = [](const ir::Dim& dim) {
    return is_const(dim) ? runtime::Dim{dim->value} : runtime::Dim{.text = to_string(dim)};
  };
  std::unordered_map<ir::Dim, int32_t> numbers;
  std::unordered_set<std::string> names;
  for (const ir::Expr& param : function.params) {
    ir::TensorInfo info = info_of(param);
    runtime::Port& port = signature.inputs.emplace_back(
        runtime::Port{param.get<ir::Var>().name, info.dtype, map(info.shape, describe)});
    if (!names.insert(port.name).second)
      throw Error(ErrorKind::Value, "two inputs are named {}", quote(port.name));
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      const ir::Dim& dim = info.shape[axis];
      if (!is_index(dim) || !dim->args.empty() || dim->bounds.lo < 0) {
        throw Error(ErrorKind::Value,
                    "each dimension of input {} must be a size or a name, and {} is neither",
                    quote(port.name), dim);
      }
      if (is_const(dim)) continue;
      if (numbers.try_emplace(dim, signature.symbols).second) symbols.push_back(dim);
      port.shape[axis].symbol = numbers[dim];
      signature.symbols = static_cast<int32_t>(symbols.size());
    }
  }
  for (const ir::Dim& var : size_vars(function.body)) {
    if (!numbers.contains(var))
      throw Error(ErrorKind::Value, "size {} is not a dimension of any input", quote(var->name));
  }
  for (size_t i = 0; i < function.results().size(); ++i) {
    ir::TensorInfo info = info_of(function.results()[i]);
    bool is_named = i < function.result_names.size() && !function.result_names[i].empty();
    signature.outputs.push_back({is_named ? function.result_names[i] : fmt::format("output{}", i), info.dtype,
                                 map(info.shape, describe)});
  }
}

bool wants_dump(std::string_view stage) {
  const char* wanted = std::getenv("FERRULE_DUMP");
  if (wanted == nullptr) return false;
  std::string list = fmt::format(",{},", wanted);
  return list.find(fmt::format(",{},", stage)) != std::string::npos ||
         list.find(",all,") != std::string::npos;
}

}  // namespace ferrule::driver
