#include "kernels/generate.h"

#include "kernels/cpu/auto_schedule.h"
#include "kernels/cpu/depthwise.h"
#include "kernels/cpu/packed_ops.h"
#include "kernels/cpu/winograd.h"
#include "kernels/gpu/contraction.h"
#include "kernels/gpu/rows.h"
#include "kernels/group.h"
#include "loop/passes.h"

namespace ferrule::kernels {
namespace {

/// With no target, nothing is scheduled.
loop::Kernel build_kernel(const ir::Function& function, const Target* target) {
  loop::Kernel kernel{.on_gpu = target != nullptr && target->is_gpu()};
  Group group(function, kernel);
  if (info_of(function.results()[0]).count() == 0) return kernel;
  loop::Builder b(kernel);
  const ir::OpCall* anchor = group.anchor();
  if (anchor != nullptr && anchor->op->emit) {
    anchor->op->emit(anchor->attrs, b, group.anchor_operands(), group.out());
  } else if (target == nullptr) {
    te::lower(b, te::Assignment::of(group.result(), group.out()));
  } else if (kernel.on_gpu) {
    if (!gpu::generate_contraction(b, group, *target))
      gpu::lower_by_rows(b, te::Assignment::of(group.result(), group.out()));
  } else if (auto matmul = ir::match<PackedMatmul>(anchor)) {
    matmul->generate(b, group, *target);
  } else if (auto conv = ir::match<PackedConv>(anchor)) {
    conv->generate(b, group, *target);
  } else if (auto input = ir::match<WinogradInput>(anchor)) {
    input->generate(b, group, *target);
  } else if (auto output = ir::match<WinogradOutput>(anchor)) {
    output->generate(b, group, *target);
  } else if (anchor != nullptr && is_depthwise(*anchor)) {
    generate_depthwise(b, group, *target);
  } else {
    lower_scheduled(b, te::Assignment::of(group.result(), group.out()), *target, Threading::Parallel);
  }
  return kernel;
}

}  // namespace

loop::Kernel generate(const ir::Function& group, const Target& target) {
  loop::Kernel kernel = build_kernel(group, &target);
  require_fits(kernel, target);
  return kernel;
}

loop::Kernel generate_plain(const ir::Function& group) { return build_kernel(group, nullptr); }

}  // namespace ferrule::kernels
