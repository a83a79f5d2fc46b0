#include "kernels/gpu/contraction.h"

#include "arith/rewrite.h"
#include "kernels/gpu/product.h"
#include "ops/core/matmul.h"
#include "ops/core/window.h"

namespace ferrule::kernels::gpu {
namespace {

Product matmul_product(const te::Tensor& a, const te::Tensor& b, const Exprs& result) {
  int64_t rank = std::ssize(result), batched = rank - 2;
  // The axes along which the right factor stays the same all count as rows, which makes one tall matrix of
  // many.
  while (batched > 0 && (batched <= rank - b.rank() || b.dim(batched - 1 - rank) == 1)) --batched;
  Exprs row_shape = sublist(result, batched, rank - 1);

  Product p{sublist(result, 0, batched), product(row_shape), result.back(), a.dim(-1), a.dtype()};
  p.position = [=](const Index& i, const Expr& row, const Expr& column) {
    return concat(concat(i, unflatten(row, row_shape)), {column});
  };
  p.left = [=, position = p.position](const Index& i, const Expr& row, const Expr& k) {
    return te::inline_reads(a.broadcast(position(i, row, k), with_entry(result, rank - 1, a.dim(-1))));
  };
  p.right = [=](Index i, const Expr& column, const Expr& k) {
    i.resize(rank - 2, 0);
    return te::inline_reads(b.broadcast(concat(i, {k, column}), with_entry(result, rank - 2, b.dim(-2))));
  };
  return p;
}

/// Each output pixel is a row, and the window's elements are read where they lie.
Product conv_product(const ops::Conv& conv, const te::Tensor& x, const te::Tensor& w, const Exprs& result) {
  Exprs pixels = sublist(result, 0, std::ssize(result) - 1), taps = sublist(w.shape(), 0, w.rank() - 1);
  Expr filters = w.dim(-1) / conv.groups;

  Product p{{conv.groups}, product(pixels), filters, product(taps), x.dtype()};
  p.position = [=](const Index& i, const Expr& row, const Expr& column) {
    return concat(unflatten(row, pixels), {i[0] * filters + column});
  };
  p.left = [=](const Index& i, const Expr& row, const Expr& k) {
    Index tap = unflatten(k, taps),
          at = conv.source(concat(unflatten(row, pixels), {i[0] * taps.back() + tap.back()}), tap);
    Expr inside = arith::boolean(true);
    for (int64_t axis = 0; axis < conv.axes(); ++axis) {
      if (conv.before[axis] != 0) inside = inside && 0 <= at[axis + 1];
      if (conv.after[axis] != 0) inside = inside && at[axis + 1] < x.dim(axis + 1);
    }
    return if_then_else(inside, te::inline_reads(x(at)), arith::integer(x.dtype(), 0));
  };
  p.right = [=](const Index& i, const Expr& column, const Expr& k) {
    return te::inline_reads(w(concat(unflatten(k, taps), {i[0] * filters + column})));
  };
  return p;
}

Product product_of(const Group& group) {
  std::optional<ops::Conv> conv = ir::match<ops::Conv>(group.anchor());
  te::Tensors x = group.anchor_operands();
  return conv ? conv_product(*conv, x[0], x[1], group.anchor_shape())
              : matmul_product(x[0], x[1], group.anchor_shape());
}

}  // namespace

bool suits_tiles(const Group& group, const Target& /*target*/) {
  if (!ir::match<ops::Conv>(group.anchor()) && !ir::match<ops::Matmul>(group.anchor())) return false;
  Product p = product_of(group);
  return !is_true(p.rows < 4 || p.columns < 4 || p.depth < 2);
}

bool suits_tensor_cores(const Group& group, const Target& target) {
  return target.tensor_cores && suits_tiles(group, target);
}

void generate_in_registers(loop::Builder& b, const Group& group, const Target& /*target*/) {
  multiply_in_registers(b, product_of(group), group);
}

void generate_on_tensor_cores(loop::Builder& b, const Group& group, const Target& target) {
  multiply_on_tensor_cores(b, product_of(group), group, target);
}

}  // namespace ferrule::kernels::gpu
