#pragma once

// The parts that all kinds of attention share. Their tensors are [batch, head, position, feature].

#include "import/onnx/node.h"

namespace ferrule::import::onnx {

/// From [batch, position, head * feature], and back.
Value split_heads(const Value& x, const Dim& heads);
Value merge_heads(const Value& x);
/// Splits `x` by an attribute, unless it already has four axes.
Value by_head(Node& n, const Value& x, const char* heads_attribute);
/// Undoes `by_head`, if `model` needed it.
Value laid_out_like(const Value& model, const Value& x);

/// Multiplies head by head, in f32 or wider. Several heads of `a` may share one of `b`.
Value multiply_heads(const Value& a, const Value& b);
/// The products of queries and keys, times `scale`. A scale of 0 stands for the usual one.
Value attention_scores(const Value& q, const Value& k, double scale);
/// Squeezes scores into (-cap, cap), if `cap` is positive.
Value soft_cap(const Value& scores, double cap);

/// `rows`, with zeros for each query whose `bias` is -infinity at every key. Its softmax would be NaN.
Value zero_if_fully_masked(const Value& rows, const Value& bias);
/// The values, with zeros from each row's length on. Even a weight of 0 would let a NaN through from there.
Value without_padding(const Value& v, const Value& lengths);

/// Turns pairs of the first features by the angles of tables [batch, position, pair].
Value rotate(const Value& x, const Value& cos, const Value& sin, const Dim& pairs, bool is_interleaved);

}  // namespace ferrule::import::onnx
