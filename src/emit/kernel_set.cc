#include "emit/kernel_set.h"

#include <cstdio>

#include "arith/rewrite.h"
#include "codegen/device.h"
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

std::vector<KernelCall> KernelSet::add(const ir::Expr& call, bool flushes_subnormals) {
  const ir::Expr& callee = call.get<ir::Call>().callee;
  const auto& group = callee.get<ir::Function>();
  auto [entry, is_new] = calls_.try_emplace(fingerprint(callee) + (flushes_subnormals ? '1' : '0'));
  try {
    for (loop::Kernel& kernel : is_new ? generate_(group) : std::vector<loop::Kernel>()) {
      kernel.name = kernel_name(group) + (kernel.name.empty() ? "" : "_") + kernel.name;
      kernel.flushes_subnormals = flushes_subnormals;
      KernelCall own{0, kernel.sizes, kernel.max_tasks, scratch_offset(kernel, kernel.scratch.size())};
      own.kernel = add(std::move(kernel));
      entry->second.push_back(std::move(own));
    }
  } catch (Error& error) {
    throw error.at(call.origin());
  }
  ir::Dims sizes = size_vars(callee);
  return map(entry->second, [&](const KernelCall& own) -> KernelCall {
    arith::Substitution renaming = pair_up(own.sizes, sizes);
    return {own.kernel, sizes, substitute(own.max_tasks, renaming), substitute(own.scratch_bytes, renaming)};
  });
}

int32_t KernelSet::add(loop::Kernel kernel) {
  size_t number = kernel.on_gpu ? device_kernels_.size() : names_.size();
  kernel.name = fmt::format("k{}_{}", number, kernel.name);
  if (wants_dump("loops")) std::fputs(to_string(kernel).c_str(), stderr);
  if (kernel.on_gpu) {
    device_kernels_.push_back(std::move(kernel));
  } else {
    names_.push_back(kernel.name);
    for_each_stmt(kernel.body, [&](const loop::Stmt& stmt) {
      const auto* call = std::get_if<loop::Intrinsic>(&stmt.node);
      uses_matrix_unit_ |= call != nullptr && call->kind == loop::IntrinsicKind::ShapeTiles;
    });
    batch_.add(std::move(kernel));
  }
  return static_cast<int32_t>(number);
}

void KernelSet::finish(runtime::Program& program) {
  auto progress = [&](size_t before) {
    return [&, before](size_t done) {
      context_.progress("compiling kernels", before + done, names_.size() + device_kernels_.size());
    };
  };
  program.kernels = names_;
  // LLVM may use any other feature by itself.
  if (!uses_matrix_unit_)
    std::erase_if(program.features, [](const std::string& name) { return name.starts_with("amx"); });
  std::string objects = batch_.archive(progress(0));
  program.code = Bytes::from(context_.links ? codegen::link_native({objects}, context_.target) : objects);
  for (codegen::DeviceCode& compiled : codegen::compile_for_device(
           device_kernels_, context_.target, context_.threads, progress(names_.size()))) {
    program.device_kernels.push_back(
        {std::move(compiled.name), std::move(compiled.code), compiled.threads, compiled.shared_bytes});
  }
}

}  // namespace ferrule::emit
