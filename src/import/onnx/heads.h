#pragma once

// What attention operators share. Their tensors are [batch, head, position, feature].

#include "import/onnx/node.h"
#include "ops/nn/attention.h"

namespace ferrule::import::onnx {

/// Takes a tensor that is split into heads or not. The attribute with their number is needed only if not.
Value by_head(Node& n, const Value& x, const char* heads_attribute);
/// Undoes `by_head(model)`.
Value laid_out_like(const Value& model, const Value& x);

/// With the node's `scale`, where 0 means the default.
ops::Attention scaled_attention(Node& n);

/// Turns the first `pairs` of features by the angles of tables [batch, position, pair].
Value rotate(const Value& x, const Value& cos, const Value& sin, const Dim& pairs, bool is_interleaved);

}  // namespace ferrule::import::onnx
