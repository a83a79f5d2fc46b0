#include "ops/linear_algebra.h"

#include "arith/rewrite.h"
#include "ops/arrange.h"
#include "ops/core/common.h"
#include "runtime/fault.h"
#include "te/lower.h"

namespace ferrule::ops {
namespace {

/// Gaussian elimination with partial pivoting, on matrices [n, n + k] whose last columns are right-hand
/// sides. Those become the solutions. The diagonal becomes the pivots, negated where rows were exchanged.
struct Eliminate {
  static constexpr const char* name = "linear.eliminate";
  static constexpr Fusion fusion = Fusion::Opaque;
  static constexpr bool updates_first_operand = true;
  static void fields(auto&& /*f*/) {}

  static TensorInfo infer(TypeContext& ctx) {
    ctx.require_dtype(is_float(ctx[0].dtype) && !is_half(ctx[0].dtype), 0, "f32 or f64");
    ctx.require_rank(0, 2);
    ctx.require(ctx[0].dim(-2) <= ctx[0].dim(-1), "a matrix has more rows than columns");
    return ctx[0];
  }

  static void emit(loop::Builder& b, const Tensors& x, const Expr& out) {
    const Expr &n = x[0].dim(-2), &width = x[0].dim(-1);
    Expr batch = product(sublist(x[0].shape(), 0, x[0].rank() - 2));
    b.parallel(batch, batch * n * n * width, [&](const Expr& number) {
      Matrix matrix{b, out, number * n * width, n, width};
      b.loop("k", n, [&](const Expr& k) { matrix.clear_below(k); });
      b.when(n < width, [&] { b.loop("k", n, [&](const Expr& k) { matrix.substitute(n - 1 - k); }); });
    });
  }

 private:
  struct Matrix {
    loop::Builder& b;
    Expr buffer, start, n, width;

    Expr get(const Expr& i, const Expr& j) const {
      return b.let("element", load(buffer, start + i * width + j));
    }
    void set(const Expr& i, const Expr& j, const Expr& value) const {
      b.store(buffer, start + i * width + j, value);
    }

    /// From `first` on, takes a multiple of row `k` from row `i`.
    void subtract(const Expr& i, const Expr& factor, const Expr& k, const Expr& first) const {
      constexpr int64_t short_row = 8;
      if (is_true(width <= short_row) || b.lanes(buffer->dtype) == 1)
        return b.loop("j", first, width, [&](const Expr& j) { set(i, j, get(i, j) - factor * get(k, j)); });
      te::strip_mine(b, width - first, b.lanes(buffer->dtype), 1, [&](const Expr& j, const Expr& mask) {
        auto row = [&](const Expr& number) {
          return if_then_else(mask, load(buffer, start + number * width + first + j), like(factor, 0));
        };
        b.store(buffer, start + i * width + first + j, row(i) - factor * row(k), mask);
      });
    }

    void clear_below(const Expr& k) const {
      auto size = [&](const Expr& i) { return apply(arith::Op::Abs, {get(i, k)}); };
      Expr best = b.local("best", k);
      b.loop("i", k + 1, n, [&](const Expr& i) { b.assign(best, select(size(best) < size(i), i, best)); });
      Expr other = b.let_index("other", best, n);
      b.loop("j", k, width, [&](const Expr& j) {
        Expr upper = get(k, j), lower = get(other, j);
        // Negating one of the rows keeps both the determinant and the solutions.
        set(other, j, upper);
        set(k, j, select(eq(other, k), lower, -lower));
      });
      Expr pivot = get(k, k);
      b.loop("i", k + 1, n, [&](const Expr& i) {
        subtract(i, b.let("factor", select(eq(pivot, 0), pivot, get(i, k) / pivot)), k, k + 1);
      });
    }

    void substitute(const Expr& k) const {
      Expr pivot = get(k, k);
      Expr zero = checked(cast(DType::I64, eq(pivot, 0)), 1, runtime::status_of(runtime::Fault::Singular));
      Expr divisor = b.let("divisor", pivot + cast(pivot->dtype, zero));
      b.loop("j", n, width, [&](const Expr& j) { set(k, j, get(k, j) / divisor); });
      b.loop("i", k, [&](const Expr& i) { subtract(i, get(i, k), k, n); });
    }
  };
};

Value square_matrices(const Value& a) {
  require_axes(require_float(a), 2);
  a.builder().require(eq(a.dim(-2), a.dim(-1)),
                      fmt::format("the matrices must be square, and not {}", bracketed(a.shape())));
  return widened(a);
}

Value identity_like(const Value& a) { return equal(diagonal_numbers(a.builder(), a.dim(-1), a.dim(-1)), 0); }

}  // namespace

Value solve(const Value& a, const Value& b) {
  Value left = square_matrices(a), right = widened(require_axes(b, 2));
  a.builder().require(eq(a.dim(-1), b.dim(-2)),
                      "solve: the right-hand sides must have as many rows as the matrices");
  ir::Dims rows = (reduce("add", left, {left.rank() - 1}) + reduce("add", right, {right.rank() - 1})).shape();
  int64_t last = std::ssize(rows) - 1;
  Value both = concatenate({broadcast(left, with_entry(rows, last, a.dim(-1))),
                            broadcast(right, with_entry(rows, last, b.dim(-1)))},
                           last);
  return cast(a.dtype(), slice_axis(call(Eliminate{}, {both}), last, a.dim(-1), b.dim(-1)));
}

Value inverse(const Value& a) { return solve(a, cast(a.dtype(), identity_like(square_matrices(a)))); }

Value signed_pivots(const Value& a) {
  Value reduced = call(Eliminate{}, {square_matrices(a)});
  return drop_axes(reduce("add", where(identity_like(a), reduced, reduced.scalar(0.0)), {a.rank() - 1}),
                   {a.rank() - 1});
}

Value determinant(const Value& a) {
  Value pivots = signed_pivots(a);
  return cast(a.dtype(), drop_axes(reduce("mul", pivots, {a.rank() - 2}), {a.rank() - 2}));
}

FERRULE_OP(Eliminate, 1, 1);

}  // namespace ferrule::ops
