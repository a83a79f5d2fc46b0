#pragma once

// Block-quantised weights, laid out for dot products of bytes, and the operators that read them.
//
// A *quad* is a word whose bytes are four unsigned levels that follow one another along the depth. A *group*
// is eight quads of one column. It is stored in as many words as a level has bits: the levels are cut into
// planes of 8, 4, 2 or 1 bits, and the quads of a plane are laid over one another, so a shift and a mask give
// one back.

#include <numeric>

#include "kernels/cpu/byte_scale.h"
#include "kernels/group.h"
#include "ops/compose.h"
#include "target/target.h"

namespace ferrule::kernels {

inline constexpr int64_t quad_length = 4, group_length = 32;

/// From u8[columns, depth], with whole groups, to i32[columns, depth / 32 * bits].
ops::Value pack_groups(const ops::Value& levels, int64_t bits);

/// A matrix whose elements are `(level - zero - zeros) * scales + offsets`. Its operands come after the
/// operator's own first one. They are the words and then those parameters in f32, each as
/// [panel, word or block, column].
struct BlockPanels {
  int64_t columns = 0, depth = 0, bits = 4, block = group_length;
  double zero = 0;
  bool has_zeros = false, has_offsets = false;
  Ints table;  ///< If given, the 16 levels for which 4 stored bits stand.
  static void fields(auto&& f) {
    f("columns", &BlockPanels::columns);
    f("depth", &BlockPanels::depth);
    f("bits", &BlockPanels::bits);
    f("block", &BlockPanels::block);
    f("zero", &BlockPanels::zero);
    f("has_zeros", &BlockPanels::has_zeros);
    f("has_offsets", &BlockPanels::has_offsets);
    f("table", &BlockPanels::table);
  }

  int64_t level_bits() const { return table.empty() ? bits : 8; }
  int64_t groups() const { return ceil_div(depth, group_length); }
  /// The most elements of a group that are sure to share their parameters.
  int64_t span() const { return std::gcd(block, group_length); }

  /// A column, or a vector of them, within a panel.
  struct Place {
    Expr panel, column;
  };
  Expr quad(const te::Tensors& x, const Place& at, const Expr& group, const Expr& number) const;

  /// At depth `k`, an element is `level * scale + shift`.
  struct Line {
    Expr scale, shift;
  };
  Line line(const te::Tensors& x, const Place& at, const Expr& k) const;
  Expr element(const te::Tensors& x, const Expr& k, const Expr& column) const;

 protected:
  void check(ir::TypeContext& ctx) const;
};

/// The columns at these indices, as rows. A table of embeddings thus shares its memory with a matmul.
struct BlockLookup : BlockPanels {
  static constexpr const char* name = "quant.block_lookup";
  static constexpr ir::Fusion fusion = ir::Fusion::Injective;

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
};

/// Rounds each span of a row of f32 to signed bytes. That gives a *record* of i32: the quads, and then the
/// bits of two f32, which are the scale and the sum of the rounded elements.
struct RoundSpans {
  static constexpr const char* name = "quant.round_spans";
  static constexpr ir::Fusion fusion = ir::Fusion::Opaque;
  int64_t span = group_length;
  static void fields(auto&& f) { f("span", &RoundSpans::span); }

  int64_t quads() const { return span / quad_length; }
  int64_t scale_word() const { return quads(); }
  int64_t total_word() const { return quads() + 1; }
  int64_t record_words() const { return quads() + 2; }

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  void emit(loop::Builder& b, const te::Tensors& x, const Expr& out) const;
};

/// The product of such rows with the matrix, in f32.
struct BlockMatmul : BlockPanels {
  static constexpr const char* name = "quant.block_matmul";
  static constexpr ir::Fusion fusion = ir::Fusion::Contraction;

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
  void generate(loop::Builder& b, const Group& group, const Target& target) const;

  /// The width of panel that suits a CPU. It is 0 if that has no dot product of bytes.
  static int64_t panel_width(const Target& target);
};

}  // namespace ferrule::kernels
