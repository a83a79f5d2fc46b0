#include "import/onnx/heads.h"

#include "ops/arrange.h"
#include "ops/nn/rotary.h"

namespace ferrule::import::onnx {

Value by_head(Node& n, const Value& x, const char* heads_attribute) {
  n.require_rank(x, 3, 4);
  n.ignore(heads_attribute);
  return x.rank() == 4 ? x : split_heads(x, n.count_attr(heads_attribute));
}

Value laid_out_like(const Value& model, const Value& x) { return model.rank() == 4 ? x : merge_heads(x); }

ops::Attention scaled_attention(Node& n) {
  double scale = n.float_attr("scale", 0);
  return {.scale = scale != 0 ? std::optional(scale) : std::nullopt};
}

Value rotate(const Value& x, const Value& cos, const Value& sin, const Dim& pairs, bool is_interleaved) {
  auto for_heads = [&](const Value& table) {
    return insert_axis(slice_axis(require_axes(table, 3), 2, 0, pairs), 1);
  };
  return call(ops::Rotary{is_interleaved}, {x, for_heads(cos), for_heads(sin)});
}

}  // namespace ferrule::import::onnx
