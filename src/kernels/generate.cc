#include "kernels/generate.h"

#include "kernels/generators.h"
#include "loop/passes.h"

namespace ferrule::kernels {
namespace {

bool has_no_work(const ir::Function& function) { return info_of(function.results()[0]).count() == 0; }

}  // namespace

std::vector<loop::Kernel> generate(const ir::Function& function, const Target& target) {
  loop::Kernel declared{.on_gpu = target.is_gpu()};
  Group group(function, declared);
  if (has_no_work(function)) return {declared};
  return map(variants_for(group, target), [&](const auto& found) {
    const Variant& variant = found.second;
    loop::Kernel kernel = declared;
    loop::Builder b(kernel, target);
    variant.write(b);
    kernel.name = variant.name;
    kernel.is_for_hopper = variant.is_for_hopper;
    kernel.max_tasks = select(variant.serves, kernel.max_tasks, 0);
    require_fits(kernel, target);
    return kernel;
  });
}

loop::Kernel generate_plain(const ir::Function& function) {
  loop::Kernel kernel;
  Group group(function, kernel);
  if (has_no_work(function)) return kernel;
  loop::Builder b(kernel);
  group.is_opaque() ? group.emit_anchor(b) : te::lower(b, group.assignment());
  return kernel;
}

}  // namespace ferrule::kernels
