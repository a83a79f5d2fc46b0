#pragma once

// Matmul and convolution once their right operand is in panels. Each means what the plain operator means
// on the unpacked operand.

#include "kernels/chain.h"
#include "kernels/cpu/contraction.h"
#include "ops/compose.h"
#include "ops/core/window.h"

namespace ferrule::kernels {

/// A product in pairs may have a third operand, an i32 scalar. The first is then any bytes, which count from
/// that centre, and the panels are u8 that count from `SplitRows::lift`.
struct Packed : Tiling, Terms {
  static void fields(auto&& f) {
    Terms::fields(f);
    Tiling::fields(f);
  }
};

/// Rearranges [..., depth, columns] as [..., panel, depth / interleave, width * interleave], padding the last
/// panel with zeros. These are ordinary operators, so they fold for weights and fuse for anything else.
ops::Value pack_panels(const ops::Value& matrix, int64_t width, int64_t interleave);

/// Checks that an operand is panels with this many columns.
void require_panels(const Packed& op, ir::TypeContext& ctx, size_t operand, const Expr& columns);

struct PackedMatmul : Packed {
  static constexpr const char* name = "packed_matmul";
  static constexpr ir::Fusion fusion = ir::Fusion::Contraction;
  Exprs columns;  ///< One entry: how many there were before packing.
  static void fields(auto&& f) {
    f("columns", &PackedMatmul::columns);
    Packed::fields(f);
  }

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
  void generate(loop::Builder& b, const Group& group, const Target& target) const;
  Inlining left_inlining(const ir::OpCall& call, const Target& target) const;

  /// All of it but `finish` and `prepare`. The first `least_batch` axes never count as rows.
  Contraction contraction(const te::Tensors& x, const Exprs& result, size_t least_batch = 0) const;
};

/// For a right matrix that is given at run time, and meets few rows. Packing all of it first would cost a
/// trip through memory, so the kernel packs each part as it comes to it.
struct PackingMatmul : Tiling {
  static constexpr const char* name = "packing_matmul";
  static constexpr ir::Fusion fusion = ir::Fusion::Contraction;
  int64_t width = 0;       ///< Of a panel.
  bool is_turned = false;  ///< Whether that operand is [columns, depth].
  static void fields(auto&& f) {
    f("width", &PackingMatmul::width);
    f("is_turned", &PackingMatmul::is_turned);
    Tiling::fields(f);
  }

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
  void generate(loop::Builder& b, const Group& group, const Target& target) const;

 private:
  PackedMatmul packed(const Exprs& result) const { return {{*this, {}}, {result.back()}}; }
  /// The operands of that.
  te::Tensors with_panels(const te::Tensors& x, const Exprs& result) const;
};

/// Whether it is a matmul in which no two matrices share their panels.
bool has_own_panels(const Link& link);

/// Where an element of a contraction belongs in a result of this shape.
Index position_in(const Exprs& result, const Index& batch, const Expr& row, const Expr& column);

/// Takes no padding. The panels are those of [group, window... * channels / groups, filters / groups].
struct PackedConv : Packed {
  static constexpr const char* name = "packed_conv";
  static constexpr ir::Fusion fusion = ir::Fusion::Contraction;
  Ints strides, dilations;
  Exprs weights;  ///< Their shape before packing.
  static void fields(auto&& f) {
    f("strides", &PackedConv::strides);
    f("dilations", &PackedConv::dilations);
    f("weights", &PackedConv::weights);
    Packed::fields(f);
  }

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
  void generate(loop::Builder& b, const Group& group, const Target& target) const;
  Inlining left_inlining(const ir::OpCall& call, const Target& target) const;
  /// Whether the group holds operators that give the image. It is then an `ImageBand`.
  static bool computes_image(const Group& group, const Target& target);

 private:
  ops::Conv plain(const Expr& groups) const;
  /// Without groups or gaps, a whole row of the window is contiguous.
  bool reads_whole_rows(const Expr& groups) const { return groups == 1 && dilations.back() == 1; }
};

}  // namespace ferrule::kernels
