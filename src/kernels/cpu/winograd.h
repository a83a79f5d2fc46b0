#pragma once

// Winograd's minimal filtering. Along an axis with r taps, a tile of m results comes from m + r - 1 products
// per channel pair, not m r. The input is cut into overlapping patches of that side and transformed, each
// component of a patch is an ordinary matmul, and a last transform gives the tiles.
//
// That mixes all of a patch into each of its results, and relies on the rest to cancel. Where it would not,
// the tile is computed again the direct way, so a pixel moves only the results whose window holds it.
//
// On integers it is exact. The transformed operands are i16, and all after them is arithmetic modulo 2^32, in
// which the division at the end is a product and a shift.

#include "kernels/chain.h"
#include "kernels/cpu/packed_ops.h"
#include "kernels/cpu/toom_cook.h"
#include "kernels/group.h"
#include "ops/compose.h"
#include "ops/core/window.h"
#include "target/target.h"

namespace ferrule::kernels {

/// The tile of a convolution over two axes.
struct WinogradTile {
  Ints tile, taps;
  bool is_exact = false;
  static void fields(auto&& f) {
    f("tile", &WinogradTile::tile);
    f("taps", &WinogradTile::taps);
    f("is_exact", &WinogradTile::is_exact);
  }

  int64_t side(int64_t axis) const { return tile[axis] + taps[axis] - 1; }
  int64_t components() const { return side(0) * side(1); }
  int64_t window() const { return taps[0] * taps[1]; }
  Terms terms() const { return {is_exact ? 2 : 1}; }
  ToomCook along(int64_t axis) const { return {tile[axis], taps[axis], is_exact}; }
  int64_t divisor() const { return along(0).divisor * along(1).divisor; }
  PatchTransform transform(Matrix ToomCook::* which) const { return {along(0).*which, along(1).*which}; }

  /// Checks the fields, and that the first operand has this rank and is f32, or else `if_exact`.
  void require_operand(const ir::TypeContext& ctx, int64_t rank, DType if_exact) const;
  /// Of an image that is padded with zeros, `before` of them in front.
  Expr patch_element(const te::Tensor& x, const Exprs& before, const Index& patch, const Expr& row,
                     const Expr& column, const Expr& channel) const;
};

/// What is known of a convolution of integers.
struct IntegerBounds {
  arith::Interval image, weights;  ///< Of their elements, and of 0.
  int64_t largest_sum;             ///< In magnitude.
};

/// The tiles that are accurate enough for this convolution; none if the algorithm does not apply. The
/// operands are f32, or i16 with `bounds`.
std::vector<WinogradTile> winograd_tiles(const ops::Conv& conv, const ops::Value& x,
                                         const ops::Value& weights,
                                         const std::optional<IntegerBounds>& bounds);
/// The one of `tiles` that makes it cheapest, or nothing if the direct way is about as good. That takes
/// `direct_cost` times as long for each product.
std::optional<WinogradTile> choose_winograd_tile(const std::vector<WinogradTile>& tiles,
                                                 const ops::Conv& conv, const ops::Value& x,
                                                 const ops::Value& weights, double direct_cost,
                                                 const Target& target);

struct WinogradOptions {
  Choices choices;
  bool prepares_at_load;  ///< Or else the file holds the transformed weights.
  /// As `pack_panels`, of a matrix of weights.
  std::function<ops::Value(const ops::Value& matrix, int64_t width)> pack;
};

ops::Value winograd_conv(const ops::Conv& conv, const ops::Value& x, const ops::Value& weights,
                         const WinogradTile& shape, const WinogradOptions& options, const Target& target);

/// From [batch, height, width, channel] to [batch, tile row, tile column, component, channel].
struct WinogradInput : WinogradTile {
  static constexpr const char* name = "winograd_input";
  static constexpr ir::Fusion fusion = ir::Fusion::Contraction;
  Exprs before;  ///< Padding, for the two spatial axes.
  Exprs tiles;   ///< How many, along each.
  static void fields(auto&& f) {
    WinogradTile::fields(f);
    f("before", &WinogradInput::before);
    f("tiles", &WinogradInput::tiles);
  }

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
  void generate(loop::Builder& b, const Group& group, const Target& target) const;
};

/// From [batch, tile row, tile column, component, channel] to [batch, height, width, channel]. Two more
/// operands, the image and the plain panels, are for the tiles that must be computed directly.
struct WinogradOutput : WinogradTile {
  static constexpr const char* name = "winograd_output";
  static constexpr ir::Fusion fusion = ir::Fusion::Contraction;
  Exprs size;    ///< The height and width.
  Exprs before;  ///< The image's padding.
  static void fields(auto&& f) {
    WinogradTile::fields(f);
    f("size", &WinogradOutput::size);
    f("before", &WinogradOutput::before);
  }

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
  /// If the group holds the input transform and the matmul too, a few patches at a time go through all three.
  void generate(loop::Builder& b, const Group& group, const Target& target) const;
};

/// The two transforms and the matmul between them, as `winograd_conv` writes them, where taking blocks of
/// patches through all three pays.
Chain find_winograd_chain(const Link& first, const FollowChain& follow, const Target& target);

}  // namespace ferrule::kernels
