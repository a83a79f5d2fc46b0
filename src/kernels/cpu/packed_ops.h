#pragma once

// Matmul and convolution once their right operand is in panels. Each means what the plain operator means
// on the unpacked operand.

#include "kernels/group.h"
#include "ops/compose.h"
#include "ops/window.h"
#include "target/target.h"

namespace ferrule::kernels {

/// Rearranges [..., depth, columns] as [..., panel, depth, width], padding the last panel with zeros. These
/// are ordinary operators, so they fold for weights and fuse for anything else.
ops::Value pack_panels(const ops::Value& matrix, const Target& target);

struct PackedMatmul {
  static constexpr const char* name = "packed_matmul";
  static constexpr ir::Fusion fusion = ir::Fusion::Contraction;
  Exprs columns;  ///< One entry: how many there were before packing.
  static void fields(auto&& f) { f("columns", &PackedMatmul::columns); }

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
  void generate(loop::Builder& b, const Group& group, const Target& target) const;
};

/// Takes no padding. The panels are [group, panel, window... * channels / groups, width].
struct PackedConv {
  static constexpr const char* name = "packed_conv";
  static constexpr ir::Fusion fusion = ir::Fusion::Contraction;
  Ints strides, dilations;
  Exprs weights;  ///< Their shape before packing.
  static void fields(auto&& f) {
    f("strides", &PackedConv::strides);
    f("dilations", &PackedConv::dilations);
    f("weights", &PackedConv::weights);
  }

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
  void generate(loop::Builder& b, const Group& group, const Target& target) const;

 private:
  ops::Conv plain(const Expr& groups) const;
};

}  // namespace ferrule::kernels
