#pragma once

// Winograd's minimal filtering for 3x3 convolutions. An m x m tile of the result comes from (m + 2)^2
// products per channel pair, not 9 m^2. The input is cut into overlapping patches and transformed, each of
// the (m + 2)^2 components is an ordinary matmul, and a last transform gives the tiles.

#include "kernels/group.h"
#include "ops/compose.h"
#include "ops/window.h"
#include "target/target.h"

namespace ferrule::kernels {

/// The side m of the tile that makes this convolution cheapest, or nothing if the direct way is about as
/// good.
std::optional<int64_t> choose_winograd_tile(const ops::Conv& conv, const ops::Value& x,
                                            const ops::Value& weights);

/// The convolution, with `multiply` for its matmul.
ops::Value winograd_conv(const ops::Conv& conv, const ops::Value& x, const ops::Value& weights, int64_t tile,
                         const std::function<ops::Value(const ops::Value&, const ops::Value&)>& multiply);

/// From [batch, height, width, channel] to [batch, tile row, tile column, component, channel].
struct WinogradInput {
  static constexpr const char* name = "winograd_input";
  static constexpr ir::Fusion fusion = ir::Fusion::Contraction;
  int64_t tile = 0;
  Exprs before;  ///< Padding, for the two spatial axes.
  Exprs tiles;   ///< How many, along each.
  static void fields(auto&& f) {
    f("tile", &WinogradInput::tile);
    f("before", &WinogradInput::before);
    f("tiles", &WinogradInput::tiles);
  }

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
  void generate(loop::Builder& b, const Group& group, const Target& target) const;

 private:
  Expr patch_element(const te::Tensor& x, const Index& patch, const Expr& row, const Expr& column,
                     const Expr& channel) const;
};

/// From [batch, tile row, tile column, component, channel] to [batch, height, width, channel].
struct WinogradOutput {
  static constexpr const char* name = "winograd_output";
  static constexpr ir::Fusion fusion = ir::Fusion::Contraction;
  int64_t tile = 0;
  Exprs size;  ///< The height and width.
  static void fields(auto&& f) {
    f("tile", &WinogradOutput::tile);
    f("size", &WinogradOutput::size);
  }

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
  void generate(loop::Builder& b, const Group& group, const Target& target) const;
};

}  // namespace ferrule::kernels
