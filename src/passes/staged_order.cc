#include "passes/staged_order.h"

#include "kernels/gpu/nms.h"
#include "kernels/gpu/scan.h"
#include "kernels/gpu/scatter.h"
#include "kernels/gpu/sort.h"

namespace ferrule::passes {

Value order_in_stages(const Site& site, const Target& target) {
  const Values& x = site.operands;
  if (auto sort = ir::match<ops::Argsort>(&site.call))
    return kernels::gpu::sort_in_stages({*sort, {x[0].dim(sort->axis)}}, x[0], target);
  if (auto first = ir::match<ops::FirstInOrder>(&site.call))
    return kernels::gpu::sort_in_stages(*first, x[0], target);
  if (auto scan = ir::match<ops::Scan>(&site.call)) return kernels::gpu::scan_in_stages(*scan, x[0], target);
  if (auto scatter = ir::match<ops::ScatterNd>(&site.call))
    return kernels::gpu::scatter_in_stages(*scatter, x, target);
  return ir::match<ops::Nms>(&site.call) ? call(kernels::gpu::NmsByBlocks{}, x) : Value();
}

}  // namespace ferrule::passes
