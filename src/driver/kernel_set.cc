#include "driver/kernel_set.h"

#include <cstdio>

#include "arith/rewrite.h"
#include "codegen/native.h"
#include "ir/op.h"
#include "ir/structural.h"

namespace ferrule::driver {
namespace {

/// Its first few distinct operators: a name that means something in a profile.
std::string kernel_name(const ir::Function& group) {
  std::vector<std::string> ops;
  for (const ir::Binding& binding : group.bindings()) {
    const std::string& op = binding.value.get<ir::OpCall>().op->name;
    if (ops.size() < 6 && !contains(ops, op)) ops.push_back(op);
  }
  return join(ops, "_");
}

}  // namespace

KernelCall KernelSet::add(const ir::Expr& call) {
  const ir::Expr& callee = call.get<ir::Call>().callee;
  auto [entry, is_new] = numbers_.try_emplace(fingerprint(callee));
  try {
    if (is_new) {
      loop::Kernel kernel = generate_(callee.get<ir::Function>());
      kernel.name = kernel_name(callee.get<ir::Function>());
      entry->second = add(std::move(kernel));
    }
  } catch (Error& error) {
    throw error.at(call.origin());
  }
  const loop::Kernel& kernel = kernels_[entry->second];
  ir::Dims sizes = size_vars(callee);
  arith::Substitution own = pair_up(kernel.sizes, sizes);
  return {entry->second, sizes, substitute(kernel.max_tasks, own),
          substitute(scratch_offset(kernel, kernel.scratch.size()), own)};
}

int32_t KernelSet::add(loop::Kernel kernel) {
  kernel.name = fmt::format("k{}_{}", kernels_.size(), kernel.name);
  kernels_.push_back(std::move(kernel));
  return static_cast<int32_t>(kernels_.size() - 1);
}

Bytes KernelSet::compile(const Context& context) const {
  if (wants_dump("loops")) {
    for (const loop::Kernel& kernel : kernels_) std::fputs(to_string(kernel).c_str(), stderr);
  }
  return Bytes::from(codegen::compile_native(kernels_, context.target, context.threads, [&](size_t done) {
    context.progress("compiling kernels", done, kernels_.size());
  }));
}

}  // namespace ferrule::driver
