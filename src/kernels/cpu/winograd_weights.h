#pragma once

// The weights of Winograd's algorithm. Transformed, those of a 3x3 window are four times as large. Where many
// patches share them, they are transformed once, when the model is loaded. Where few do, fetching them would
// take longer than transforming them, so the kernel does that as it goes, and they never exist in memory.
//
// Both start from *plain panels*, which hold all the taps for one step of the channels together:
// [panel, step * taps + tap, width].

#include "kernels/cpu/winograd.h"

namespace ferrule::kernels {

/// From [taps down, taps across, channels, filters] to the matrix whose panels are the plain ones.
ops::Value with_taps_together(const ops::Value& weights, int64_t interleave);

/// From a table of factors [component, tap] and plain panels to [component, panel, step, width].
struct WinogradWeights {
  static constexpr const char* name = "winograd.weights";
  static constexpr ir::Fusion fusion = ir::Fusion::Reduction;
  static void fields(auto&& /*f*/) {}

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
};

/// From transformed patches and plain panels to [component, patch, filter]. The patches come in the order in
/// which they are read, with their channels cut into chunks: [chunk, component, patch, channel].
struct WinogradProducts : WinogradTile {
  static constexpr const char* name = "winograd.products";
  static constexpr ir::Fusion fusion = ir::Fusion::Contraction;
  static constexpr int64_t most_patches = 16;
  Exprs filters;  ///< One entry.
  static void fields(auto&& f) {
    WinogradTile::fields(f);
    f("filters", &WinogradProducts::filters);
  }

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
  void generate(loop::Builder& b, const Group& group, const Target& target) const;
};

}  // namespace ferrule::kernels
