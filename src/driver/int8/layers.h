#pragma once

// The parts of a model that have weights to quantise.

#include <unordered_map>

#include "ops/compose.h"
#include "ops/core/window.h"

namespace ferrule::driver::int8 {

/// A matmul or a convolution with constant float weights, or a lookup in such a table.
struct Layer {
  ir::Binding binding;
  /// In f32, as [depth, columns]. A convolution's depth is its taps and then its channels, and a table is
  /// [rows, width].
  runtime::Tensor weights;
  std::optional<ops::Conv> conv;
  int64_t channels = 0;  ///< In one group.

  const ir::OpCall& call() const { return binding.value.get<ir::OpCall>(); }
  int64_t depth() const { return weights.shape[0]; }
  int64_t columns() const { return weights.shape[1]; }
  int64_t groups() const { return conv ? conv->groups : 1; }
  std::span<const float> row(int64_t k) const {
    return {static_cast<const float*>(weights.data) + k * columns(), static_cast<size_t>(columns())};
  }
  bool may_use_winograd() const;
  /// The same call on other operands.
  ops::Value repeat(const ops::Value& a, const ops::Value& b) const {
    return {a.builder(), a.builder().call(*call().op, call().attrs, {a.atom(), b.atom()})};
  }
};

/// The layers that read one tensor, and so share its levels. A lookup is a stage of its own.
struct Stage {
  std::vector<Layer> layers;
  bool is_lookup = false;

  /// Of the tensor that is read, or that a lookup gives.
  int64_t channels() const {
    return is_lookup ? layers[0].columns() : layers[0].channels * layers[0].groups();
  }
  /// Whether each row of each result comes from the same row of the input, and no other.
  bool works_by_rows() const;
};

struct Survey {
  std::vector<Stage> stages;
  /// The other matmuls and convolutions with weights, by why they are left as they are.
  std::map<std::string, std::vector<Origin>> left_alone;
};

/// For a normalised module, with its loops and branches.
Survey find_stages(const ir::Module& module, const ir::Evaluator& evaluate);

/// Gives a layer's result in f32, from the operands of its call.
using Replacement = std::function<ops::Value(const ops::Values& operands)>;

/// Replaces some layers, by their variables. The result is no longer normalised.
ir::Module replace_layers(ir::Module module, const std::unordered_map<ir::Expr, Replacement>& replacements);

}  // namespace ferrule::driver::int8
