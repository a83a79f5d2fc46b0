#pragma once

#include <unordered_map>

#include "ir/op.h"
#include "te/lower.h"

namespace ferrule::kernels {

using arith::Expr;
using arith::Exprs;
using te::Index;

/// What a kernel can do with the operators that give one of its anchor's operands.
enum class Inlining : uint8_t {
  Nothing,     ///< The operand must be in memory.
  Decoding,    ///< It widens or decodes stored numbers itself.
  Layout,      ///< It reads through what only moves whole vectors. Several tasks would each compute the rest.
  Everything,  ///< It takes any formula.
};

/// A fused function as tensor expressions over a kernel's buffers.
class Group {
 public:
  /// Declares the buffers and sizes of `kernel`.
  Group(const ir::Function& function, loop::Kernel& kernel);

  /// The call that decides the kernel's shape, if it is a contraction or opaque; else null.
  const ir::OpCall* anchor() const {
    return anchor_ != nullptr ? &anchor_->value.get<ir::OpCall>() : nullptr;
  }
  Exprs anchor_shape() const { return info_of(anchor_->var()).shape; }
  /// What the kernel returns if the anchor meets a bad index.
  int64_t anchor_status() const { return anchor_ - function_.bindings().data() + 1; }
  /// With whatever was fused before the anchor.
  te::Tensors anchor_operands() const { return operands_of(*anchor()); }
  te::Tensors operands_of(const ir::OpCall& call) const { return tensors_of(call.args, formulas_); }
  /// Whether the anchor has loops of its own, which `emit_anchor` writes, in place of a formula.
  bool is_opaque() const { return anchor() != nullptr && anchor()->op->emit; }
  void emit_anchor(loop::Builder& b) const {
    anchor()->op->emit(anchor()->attrs, b, anchor_operands(), out_);
  }

  /// The contractions that lead to the anchor's first operand, in order. A CPU's generator computes them a
  /// piece at a time, as the anchor needs them.
  const std::vector<const ir::Binding*>& leading() const { return leading_; }
  /// In attention, the softmax between the two matmuls.
  const ir::Binding* softmax() const { return softmax_; }

  /// Gives an element of one value from the element of another that flows into it.
  using Follower = std::function<Expr(const Index& index, const Expr& known)>;
  /// The operators from `known` to `atom` must work element by element.
  Follower follower(const ir::Binding& known, const ir::Expr& atom) const;

  /// The group's result. Reshapes at its end are left off, since they move nothing.
  const te::Tensor& result() const { return formulas_.at(result_); }
  const Expr& out() const { return out_; }
  te::Assignment assignment() const { return te::Assignment::of(result(), out_); }

  /// Whether the operators after the anchor store its elements in another order.
  bool transposes() const;
  /// If they move its last axis forward, where to.
  std::optional<int64_t> turned_from() const;

  /// Given the anchor's elements at `index`, applies the operators after it and stores what they give.
  void finish(loop::Builder& b, Index index, const Expr& elements, const Expr& mask) const;
  /// Loads of the places that `finish` reads and writes.
  Exprs touched(Index index) const;
  /// What `finish` would store, and where.
  struct Finished {
    Expr offset, value;
  };
  Finished finished(Index index, const Expr& elements) const;

 private:
  using Formulas = std::unordered_map<ir::Expr, te::Tensor>;

  static te::Tensors tensors_of(const ir::Exprs& atoms, const Formulas& formulas);
  /// Adds the formula of each binding that has none yet.
  void complete(Formulas& formulas) const;

  const ir::Function& function_;
  const ir::Binding *anchor_ = nullptr, *softmax_ = nullptr;
  std::vector<const ir::Binding*> leading_;
  ir::Expr result_;
  Expr out_;
  Formulas params_, formulas_;
  Follower epilogue_;
};

}  // namespace ferrule::kernels
