#include "import/sizes.h"
#include "import/tensorflow/indices.h"
#include "ops/arrange.h"
#include "ops/einsum.h"
#include "ops/formulas.h"
#include "ops/linear_algebra.h"

namespace ferrule::import::tensorflow {
namespace {

/// Each flag transposes one operand.
auto matrix_product(const char* first_flag, const char* second_flag) {
  return [=](Node& n) {
    n.ignore({"grad_a", "grad_b", "grad_x", "grad_y"});  // They mark a product as part of a gradient.
    DType dtype = n.type_attr("Tout", n.input(0).dtype());
    auto operand = [&](int64_t i, const char* flag) {
      Value x = cast(dtype, n.input(i));
      n.require_rank(x, 2);
      return n.flag(flag) ? swap_axes(x, x.rank() - 2, x.rank() - 1) : x;
    };
    return call("matmul", {operand(0, first_flag), operand(1, second_flag)});
  };
}

Value cross_product(Node& n) {
  int64_t last = resolve_axis(-1, n.input(0).rank());
  Values a = cut(n.input(0), last, {1, 1, 1}), b = cut(n.input(1), last, {1, 1, 1});
  return concatenate({a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]}, last);
}

Value perhaps_adjoint(Node& n, const Value& a) {
  n.require_rank(a, 2);
  return n.flag("adjoint") ? swap_axes(a, a.rank() - 2, a.rank() - 1) : a;
}

Value solve_triangular(Node& n) {
  Value a = require_axes(n.input(0), 2), diagonal = ops::diagonal_numbers(n.builder(), a.dim(-2), a.dim(-1));
  return solve(
      perhaps_adjoint(n, where(n.flag("lower", true) ? diagonal <= 0 : 0 <= diagonal, a, a.scalar(0.0))),
      n.input(1));
}

Values log_determinant(Node& n) {
  Value pivots = signed_pivots(n.input(0));
  Ints last = {pivots.rank() - 1};
  auto total = [&](const char* op, const Value& x) {
    return cast(n.input(0).dtype(), drop_axes(reduce(op, x, last), last));
  };
  return {total("mul", sign(pivots)), total("add", log(abs(pivots)))};
}

Value band_part(Node& n) {
  const Value& x = n.input(0);
  n.require_rank(x, 2);
  Value diagonal = ops::diagonal_numbers(n.builder(), x.dim(-2), x.dim(-1));
  Value below = cast(DType::I64, n.scalar_input(1)), above = cast(DType::I64, n.scalar_input(2));
  return where(((below < 0) | (-diagonal <= below)) & ((above < 0) | (diagonal <= above)), x, x.scalar(0.0));
}

/// Some neighbouring diagonals, packed as the rows of a matrix with the highest first. One alone is a vector.
struct Band {
  int64_t low = 0, high = 0;
  std::string alignment = "LEFT_LEFT";  ///< Of the shorter diagonals above the main one, and then below it.

  Band() = default;
  Band(Node& n, int64_t input) {
    Ints k = n.integers(input, "k");
    if (k.empty() || k.size() > 2 || k.front() > k.back()) throw n.error("k cannot be {}", bracketed(k));
    low = k.front();
    high = k.back();
    if (n.op_type().ends_with("V3"))
      alignment = n.choice("align", {"RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"});
  }

  int64_t packed_rank() const { return low == high ? 1 : 2; }
  Dim longest(const Dim& rows, const Dim& columns) const {
    return min(rows + std::min<int64_t>(high, 0), columns - std::max<int64_t>(low, 0));
  }

  static Value length_of(const Value& d, const Dim& rows, const Dim& columns) {
    return minimum(d.scalar(rows) + minimum(d, 0), d.scalar(columns) - maximum(d, 0));
  }

  /// Where diagonal `d` starts in its row.
  Value start_of(const Value& d, const Dim& rows, const Dim& columns) const {
    Value slack = d.scalar(longest(rows, columns)) - length_of(d, rows, columns), none = d.scalar(0.0);
    return where(0 < d, alignment.starts_with("RIGHT") ? slack : none,
                 alignment.ends_with("RIGHT") ? slack : none);
  }

  Value read(const Value& x, const Value& fill) const {
    const Dim &rows = x.dim(-2), &columns = x.dim(-1);
    Value d = static_cast<double>(high) - ops::positions(x.builder(), high - low + 1, 0, 2);
    Value step = ops::positions(x.builder(), longest(rows, columns)) - start_of(d, rows, columns);
    Value offsets = (step + maximum(-d, 0)) * d.scalar(columns) + step + maximum(d, 0);
    Value found =
        gather(merge_axes(x, x.rank() - 2, x.rank()), clamped_indices(offsets, rows * columns), x.rank() - 2);
    Value packed = where((0 <= step) & (step < length_of(d, rows, columns)), found, fill);
    return low == high ? drop_axes(packed, {x.rank() - 2}) : packed;
  }

  /// The band over matrices of this size, whose other elements come from `around`.
  Value write(const Value& packed, const Value& around, const Dim& rows, const Dim& columns) const {
    int64_t first = packed.rank() - packed_rank();
    Value d = ops::diagonal_numbers(packed.builder(), rows, columns),
          all = merge_axes(packed, first, packed.rank());
    packed.builder().require(
        eq(all.dim(-1), longest(rows, columns) * (high - low + 1)),
        fmt::format("diagonals of shape {} do not fit their matrix", bracketed(packed.shape())));
    Value offsets = (static_cast<double>(high) - d) * d.scalar(packed.dim(-1)) +
                    ops::positions(packed.builder(), columns) - maximum(d, 0) + start_of(d, rows, columns);
    return where((static_cast<double>(low) <= d) & (d <= static_cast<double>(high)),
                 gather(all, clamped_indices(offsets, all.dim(-1)), first), around);
  }
};

Value make_diagonal(Node& n) {
  const Value& packed = n.input(0);
  Band band = n.input_count() > 1 ? Band(n, 1) : Band();
  n.require_rank(packed, band.packed_rank());
  if (n.input_count() == 1) return band.write(packed, packed.scalar(0.0), packed.dim(-1), packed.dim(-1));
  // A size of -1 is the least that will do, and if both are, the matrix is square.
  Dim rows = read_integers(n.scalar_input(2), Sign::Any)[0],
      columns = read_integers(n.scalar_input(3), Sign::Any)[0];
  Dim least_rows = packed.dim(-1) - std::min<int64_t>(band.high, 0),
      least_columns = packed.dim(-1) + std::max<int64_t>(band.low, 0);
  auto size = [&](const Dim& given, const Dim& least) {
    return select(given < 0, select(rows < 0 && columns < 0, max(least_rows, least_columns), least), given);
  };
  return band.write(packed, n.scalar_input(4), size(rows, least_rows), size(columns, least_columns));
}

Value take_diagonal(Node& n) {
  n.require_rank(n.input(0), 2);
  return n.input_count() > 1 ? Band(n, 1).read(n.input(0), n.scalar_input(2))
                             : Band().read(n.input(0), n.input(0).scalar(0.0));
}

Value set_diagonal(Node& n) {
  const Value& x = n.input(0);
  Band band = n.input_count() > 2 ? Band(n, 2) : Band();
  n.require_rank(x, 2);
  n.require_rank(n.input(1), band.packed_rank());
  return reshape(band.write(n.input(1), x, x.dim(-2), x.dim(-1)), x.shape());
}

// These two take a whole tensor for one diagonal.

Value tensor_diagonal(Node& n) {
  const Value& x = n.input(0);
  return reshape(Band().write(reshape(x, {x.count()}), x.scalar(0.0), x.count(), x.count()),
                 concat(x.shape(), x.shape()));
}

Value tensor_diagonal_part(Node& n) {
  const Value& x = n.input(0);
  Dims half = sublist(x.shape(), 0, x.rank() / 2);
  return reshape(Band().read(reshape(x, {product(half), product(half)}), x.scalar(0.0)), half);
}

}  // namespace

Converters matrix_converters() {
  auto batched_product = matrix_product("adj_x", "adj_y");
  return {
      {"BatchMatMul", batched_product},
      {"BatchMatMulV2", batched_product},
      {"BatchMatMulV3", batched_product},
      {"Cross", cross_product},
      {"Diag", tensor_diagonal},
      {"DiagPart", tensor_diagonal_part},
      {"Einsum", [](Node& n) { return einsum(n.string_attr("equation"), n.inputs()); }},
      {"LogMatrixDeterminant", log_determinant, {"sign", "log_abs_determinant"}},
      {"MatMul", matrix_product("transpose_a", "transpose_b")},
      {"MatrixBandPart", band_part},
      {"MatrixDeterminant", [](Node& n) { return determinant(n.input(0)); }},
      {"MatrixDiag", make_diagonal},
      {"MatrixDiagPart", take_diagonal},
      {"MatrixDiagPartV2", take_diagonal},
      {"MatrixDiagPartV3", take_diagonal},
      {"MatrixDiagV2", make_diagonal},
      {"MatrixDiagV3", make_diagonal},
      {"MatrixInverse", [](Node& n) { return inverse(perhaps_adjoint(n, n.input(0))); }},
      {"MatrixSetDiag", set_diagonal},
      {"MatrixSetDiagV2", set_diagonal},
      {"MatrixSetDiagV3", set_diagonal},
      {"MatrixSolve", [](Node& n) { return solve(perhaps_adjoint(n, n.input(0)), n.input(1)); }},
      {"MatrixTriangularSolve", solve_triangular},
  };
}

}  // namespace ferrule::import::tensorflow
