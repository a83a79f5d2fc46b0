#include "import/onnx/node.h"
#include "ops/einsum.h"

namespace ferrule::import::onnx {
namespace {

/// A vector counts as one row on the left, and as one column on the right.
Value matmul(Node& n) {
  Value a = n.input(0), b = n.input(1);
  n.require_rank(a, 1);
  n.require_rank(b, 1);
  Value product = call("matmul", {with_rank(a, 2), b.rank() == 1 ? along_axis(b, 0, 2) : b});
  Ints added;
  if (a.rank() == 1) added.push_back(product.rank() - 2);
  if (b.rank() == 1) added.push_back(product.rank() - 1);
  return drop_axes(product, added);
}

Value gemm(Node& n) {
  auto operand = [&](size_t i, const char* transposed) {
    n.require_rank(n.input(i), 2, 2);
    return n.flag(transposed) ? swap_axes(n.input(i), 0, 1) : n.input(i);
  };
  Value a = operand(0, "transA"), b = operand(1, "transB");
  Value product = call("matmul", {a, b}) * n.float_attr("alpha", 1);
  double beta = n.float_attr("beta", 1);
  if (!n.has_input(2) || beta == 0) return product;
  return reshape(product + n.input(2) * beta, product.shape());
}

}  // namespace

Converters linear_converters() {
  return {
      {"Einsum", 12, [](Node& n) { return einsum(n.string_attr("equation"), n.inputs()); }},
      {"Gemm", 7, gemm},
      {"MatMul", 1, matmul},
  };
}

}  // namespace ferrule::import::onnx
