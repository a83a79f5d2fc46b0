#include "emit/kernel_set.h"

#include <cstdio>

#include "arith/rewrite.h"
#include "codegen/device.h"
#include "codegen/native.h"
#include "ir/op.h"
#include "ir/structural.h"

namespace ferrule::emit {
namespace {

/// Its first few distinct operators: a name that means something in a profile.
std::string kernel_name(const ir::Function& group) {
  std::vector<std::string> ops;
  for (const ir::Binding& binding : group.bindings()) {
    const std::string& op = binding.value.get<ir::OpCall>().op->name;
    if (ops.size() < 6 && !contains(ops, op)) ops.push_back(op);
  }
  std::string name = join(ops, "_");
  std::ranges::replace(name, '.', '_');  // PTX has no dots in its names.
  return name;
}

}  // namespace

KernelCall KernelSet::add(const ir::Expr& call) {
  const ir::Expr& callee = call.get<ir::Call>().callee;
  auto [entry, is_new] = calls_.try_emplace(fingerprint(callee));
  KernelCall& own = entry->second;
  try {
    if (is_new) {
      loop::Kernel kernel = generate_(callee.get<ir::Function>());
      kernel.name = kernel_name(callee.get<ir::Function>());
      own = {0, kernel.sizes, kernel.max_tasks, scratch_offset(kernel, kernel.scratch.size())};
      own.kernel = add(std::move(kernel));
    }
  } catch (Error& error) {
    throw error.at(call.origin());
  }
  ir::Dims sizes = size_vars(callee);
  arith::Substitution renaming = pair_up(own.sizes, sizes);
  return {own.kernel, sizes, substitute(own.max_tasks, renaming), substitute(own.scratch_bytes, renaming)};
}

int32_t KernelSet::add(loop::Kernel kernel) {
  std::vector<loop::Kernel>& list = kernel.on_gpu ? device_kernels_ : kernels_;
  kernel.name = fmt::format("k{}_{}", list.size(), kernel.name);
  list.push_back(std::move(kernel));
  return static_cast<int32_t>(list.size() - 1);
}

void KernelSet::compile(const Context& context, runtime::Program& program) const {
  if (wants_dump("loops")) {
    for (const loop::Kernel& kernel : concat(kernels_, device_kernels_))
      std::fputs(to_string(kernel).c_str(), stderr);
  }
  auto progress = [&](size_t before) {
    return [&, before](size_t done) {
      context.progress("compiling kernels", before + done, kernels_.size() + device_kernels_.size());
    };
  };
  program.kernels = map(kernels_, [](const loop::Kernel& kernel) { return kernel.name; });
  std::string objects = codegen::compile_native(kernels_, context.target, context.threads, progress(0));
  program.code = Bytes::from(context.links ? codegen::link_native({objects}, context.target) : objects);
  for (codegen::DeviceCode& compiled : codegen::compile_for_device(
           device_kernels_, context.target, context.threads, progress(kernels_.size()))) {
    program.device_kernels.push_back(
        {std::move(compiled.name), std::move(compiled.code), compiled.threads, compiled.shared_bytes});
  }
}

}  // namespace ferrule::emit
