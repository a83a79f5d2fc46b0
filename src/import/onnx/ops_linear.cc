#include "import/gather.h"
#include "import/onnx/converters.h"
#include "ops/core/indexing.h"
#include "ops/einsum.h"
#include "ops/formulas.h"
#include "ops/linear_algebra.h"

namespace ferrule::import::onnx {
namespace {

Value gemm(Node& n) {
  auto operand = [&](size_t i, const char* transposed) {
    Value x = n.input(i);
    return n.flag(transposed) && x.rank() > 1 ? swap_axes(x, x.rank() - 2, x.rank() - 1) : x;
  };
  n.require_rank(n.input(1), 2, 2);
  Value a = operand(0, "transA"), b = operand(1, "transB");
  double alpha = n.float_attr("alpha", 1), beta = n.float_attr("beta", 1);
  auto scaled = [&](const Value& x, double factor) {
    return alpha == 1 && beta == 1 ? x : as_float(x) * factor;
  };
  Value y = scaled(multiply_matrices(a, b), alpha);
  if (n.has_input(2) && beta != 0) y = reshape(y + scaled(n.input(2), beta), y.shape());
  return cast(a.dtype(), y);
}

Value grouped_matmul(Node& n) {
  Value x = n.input(0), weights = n.input(1), groups = n.input(2);
  n.require_rank(x, 2, 2);
  n.require_rank(weights, 3, 3);
  n.require_rank(groups, 2, 2);
  if (n.flag("transB")) weights = swap_axes(weights, 1, 2);
  Value y;
  // A few rows fetch their own weights. Many go through every group, which copies none.
  if (is_true(groups.count() <= weights.dim(0))) {
    y = drop_axes(call("matmul", {reshape(x, {x.dim(0), 1, 1, x.dim(1)}), gather(weights, groups, 0)}), {2});
  } else {
    y = call(ops::GatherNd{1},
             {swap_axes(call("matmul", {x, weights}), 0, 1), insert_axis(strict(groups), 2)});
  }
  return n.has_input(3) ? y + gather(n.input(3), groups, 0) : y;
}

}  // namespace

Converters linear_converters() {
  return {
      {"Det", 11, [](Node& n) { return determinant(n.input(0)); }},
      {"Einsum", 12, [](Node& n) { return einsum(n.string_attr("equation"), n.inputs()); }},
      {"Gemm", 7, gemm},
      {"GroupedMatMul", 29, grouped_matmul},
      {"MatMul", 1, [](Node& n) { return multiply_matrices(n.input(0), n.input(1)); }},
  };
}

}  // namespace ferrule::import::onnx
