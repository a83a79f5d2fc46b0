#pragma once

#include <functional>

#include "arith/expr.h"
#include "support/lists.h"

namespace ferrule::te {

using arith::Expr;
using arith::Exprs;
using Index = Exprs;

struct Operation;

/// A tensor given by a formula for its elements.
class Tensor {
 public:
  struct Definition {
    Exprs shape;
    Exprs axes;  ///< The variables of `body`, one for each axis; the constant 0 where the size is 1.
    Expr body;
    Expr buffer;                          ///< Defined if `body` just loads from this dense buffer.
    const Operation* producer = nullptr;  ///< Set if a user wrote it.
  };

  explicit Tensor(Definition definition) : self_(std::make_shared<const Definition>(std::move(definition))) {}
  explicit Tensor(std::shared_ptr<const Definition> definition) : self_(std::move(definition)) {}
  /// The tensor that an `Op::Read` reads.
  static Tensor read_by(const Expr& read) {
    return Tensor(std::static_pointer_cast<const Definition>(read->payload));
  }

  /// Identity.
  bool operator==(const Tensor&) const = default;

  const Definition& definition() const { return *self_; }
  const Exprs& shape() const { return self_->shape; }
  int64_t rank() const { return std::ssize(shape()); }
  /// A negative axis counts from the end.
  const Expr& dim(int64_t axis) const { return shape()[axis < 0 ? axis + rank() : axis]; }
  DType dtype() const { return self_->body->dtype; }

  Expr operator()(const Index& index) const;
  /// The element that numpy's broadcasting pairs with `index` in a result of shape `result`.
  Expr broadcast(const Index& index, const Exprs& result) const;

 private:
  std::shared_ptr<const Definition> self_;
};

using Tensors = std::vector<Tensor>;

Tensor compute(Exprs shape, const std::function<Expr(const Index&)>& element);

/// The dense row-major contents of `buffer`.
Tensor placeholder(const Expr& buffer, Exprs shape);

/// A tensor with these elements, in row-major order.
Tensor literal(DType dtype, Exprs shape, const Exprs& elements);

/// The same elements in the same order. For a placeholder this costs no index arithmetic.
Tensor reshape(const Tensor& x, Exprs shape);

/// Combines `term` over every index in `extents`, with Add, Mul, Min or Max.
Expr reduce(arith::Op combine, const Exprs& extents, const std::function<Expr(const Index&)>& term);

/// The index into `shape` that broadcasting pairs with `index` in `result`.
Index broadcast_index(const Exprs& shape, const Index& index, const Exprs& result);

/// Replaces each read of a tensor by that tensor's formula, down to loads from buffers.
Expr inline_reads(const Expr& e);

/// Writes out each reduction that has no more than `most_terms`.
Expr unroll_reductions(const Expr& value, int64_t most_terms);

/// The elements of a small tensor of fixed shape, with reductions worked out. Nothing if that is too long.
std::optional<Exprs> evaluate(const Tensor& tensor);

}  // namespace ferrule::te
