#include "import/onnx/node.h"
#include "ops/einsum.h"
#include "ops/formulas.h"

namespace ferrule::import::onnx {
namespace {

Value gemm(Node& n) {
  auto operand = [&](size_t i, const char* transposed) {
    Value x = n.input(i);
    return n.flag(transposed) && x.rank() > 1 ? swap_axes(x, x.rank() - 2, x.rank() - 1) : x;
  };
  n.require_rank(n.input(1), 2, 2);
  Value a = operand(0, "transA"), b = operand(1, "transB");
  Value product = multiply_matrices(a, b) * n.float_attr("alpha", 1);
  double beta = n.float_attr("beta", 1);
  if (!n.has_input(2) || beta == 0) return product;
  return reshape(product + n.input(2) * beta, product.shape());
}

}  // namespace

Converters linear_converters() {
  return {
      {"Einsum", 12, [](Node& n) { return einsum(n.string_attr("equation"), n.inputs()); }},
      {"Gemm", 7, gemm},
      {"MatMul", 1, [](Node& n) { return multiply_matrices(n.input(0), n.input(1)); }},
  };
}

}  // namespace ferrule::import::onnx
