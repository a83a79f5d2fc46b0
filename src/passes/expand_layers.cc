#include "kernels/generators.h"
#include "ops/quant/quantize.h"
#include "passes/passes.h"
#include "passes/stored_weights.h"

namespace ferrule::passes {

ir::Function expand_layers(const ir::Function& function, const Target& target) {
  return rewrite_calls(function, [&](const Site& site) -> Value {
    if (!site.call.op->is_layer() || ir::match<ops::AllowRounding>(&site.call)) return {};
    bool has_work = std::ranges::none_of(site.operands, [](const Value& x) { return x.count() == 0; });
    if ((has_work && kernels::takes_whole(site.call, target)) || dequantizes_weights(site, target)) return {};
    Value expansion(site.builder,
                    site.builder.expand_layer({site.call.op, site.call.attrs, atoms_of(site.operands)}));
    return reshape(expansion, info_of(site.var).shape);
  });
}

}  // namespace ferrule::passes
