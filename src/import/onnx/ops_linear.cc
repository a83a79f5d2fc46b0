#include "import/onnx/node.h"
#include "ops/einsum.h"

namespace ferrule::import::onnx {
namespace {

/// A vector counts as one row on the left, and as one column on the right.
Value multiply(Node& n, const Value& a, const Value& b) {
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
    Value x = n.input(i);
    return n.flag(transposed) && x.rank() > 1 ? swap_axes(x, x.rank() - 2, x.rank() - 1) : x;
  };
  n.require_rank(n.input(1), 2, 2);
  Value a = operand(0, "transA"), b = operand(1, "transB");
  Value product = multiply(n, a, b) * n.float_attr("alpha", 1);
  double beta = n.float_attr("beta", 1);
  if (!n.has_input(2) || beta == 0) return product;
  return reshape(product + n.input(2) * beta, product.shape());
}

}  // namespace

Converters linear_converters() {
  return {
      {"Einsum", 12, [](Node& n) { return einsum(n.string_attr("equation"), n.inputs()); }},
      {"Gemm", 7, gemm},
      {"MatMul", 1, [](Node& n) { return multiply(n, n.input(0), n.input(1)); }},
  };
}

}  // namespace ferrule::import::onnx
