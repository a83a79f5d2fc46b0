// The pools of neural network libraries, on channels-last data.

#include "ops/nn/pooling.h"

#include "ops/arrange.h"
#include "ops/core/indexing.h"

namespace ferrule::ops {
namespace {

/// In a dtype that holds the sum of a window, and its count.
Value summable(const Value& x) {
  return is_integer(x.dtype()) && x.dtype() != DType::U64 ? cast(DType::I64, x) : widened(x);
}

struct WindowPool : Sliding {
  Ints window;
  bool ceil = false;
  static void fields(auto&& f) {
    f("window", &WindowPool::window);
    Sliding::fields(f);
    f("ceil", &WindowPool::ceil);
  }

  /// Checked, which rounding up relies on.
  Pool pool_of(const Value& x, const char* combine) const {
    Pool pool{*this, window, combine};
    ir::TypeContext ctx({{x.dtype(), x.shape()}});
    pool.infer(ctx);
    return pool;
  }
};

struct MaxPool : WindowPool {
  static constexpr const char* name = "max_pool";

  Value formula(const Values& x) const {
    Pool pool = pool_of(x[0], "max");
    return call(ceil ? rounded_up(pool, x[0]) : pool, x);
  }
};
FERRULE_COMPOSITE(MaxPool, 1, 1);

struct MeanPool : WindowPool {
  static constexpr const char* name = "mean_pool";
  bool count_padding = false;
  static void fields(auto&& f) {
    WindowPool::fields(f);
    f("count_padding", &MeanPool::count_padding);
  }

  Value formula(const Values& x) const {
    return average_pool(pool_of(x[0], "add"), x[0], ceil, count_padding);
  }
};
FERRULE_COMPOSITE(MeanPool, 1, 1);

/// Pools each spatial axis to one of `sizes`. Of n elements, window i of m covers those from `i * n / m` to
/// `(i + 1) * n / m`, both rounded outward.
struct AdaptivePool {
  static constexpr const char* name = "adaptive_pool";
  std::string combine = "mean";  ///< Or `max`.
  Exprs sizes;
  static void fields(auto&& f) {
    f("combine", &AdaptivePool::combine);
    f("sizes", &AdaptivePool::sizes);
  }

  Value formula(const Values& operands) const {
    const Value& input = operands[0];
    if (combine != "mean" && combine != "max")
      throw Error(ErrorKind::Value, "combine must be mean or max, not {}", quote(combine));
    if (std::ssize(sizes) != input.rank() - 2)
      throw Error(ErrorKind::Value, "{} sizes were given for {} spatial axes", sizes.size(),
                  input.rank() - 2);
    if (std::optional<Pool> even = as_plain_pool(input))
      return combine == "max" ? call(*even, {input}) : average_pool(*even, input, false, false);
    // A mean adds along every axis before it divides, so that it rounds once.
    Value x = combine == "max" ? input : summable(input), count = x.scalar(1.0);
    Ints whole;
    for (int64_t axis = 1; axis <= std::ssize(sizes); ++axis) {
      x.builder().require(0 < sizes[axis - 1] && 0 < x.dim(axis), "a spatial axis cannot be empty");
      if (sizes[axis - 1] == 1) {
        whole.push_back(axis);
        count = count * x.scalar(x.dim(axis));
      } else if (sizes[axis - 1] != x.dim(axis)) {
        auto [pooled, lengths] = pool_axis(x, axis, sizes[axis - 1]);
        x = pooled;
        count = count * cast(x.dtype(), lengths);
      }
    }
    return combine == "max" ? reduce("max", x, whole) : cast(input.dtype(), reduce("add", x, whole) / count);
  }

  /// Where each size divides the input's, and the result is more than one pixel.
  std::optional<Pool> as_plain_pool(const Value& x) const {
    Pool pool{Sliding::dense(std::ssize(sizes))};
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      int64_t from = as_int(x.dim(axis + 1)).value_or(0), to = as_int(sizes[axis]).value_or(0);
      if (to < 1 || from < to || from % to != 0) return std::nullopt;
      pool.window.push_back(pool.strides[axis] = from / to);
    }
    return product(sizes) != 1 && x.dtype() != DType::Bool ? std::optional(pool) : std::nullopt;
  }

  /// The maximum or the sum of each window along `axis`, and its length.
  std::pair<Value, Value> pool_axis(const Value& x, int64_t axis, const Expr& size) const {
    Value window = positions(x.builder(), size, axis, x.rank() + 1), length = window.scalar(x.dim(axis));
    auto divided = [&](const Value& v) { return call("floordiv", {v, v.scalar(size)}); };
    Value start = divided(window * length), end = -divided(-(window + 1) * length);
    Expr longest = x.dim(axis) / size + min(x.dim(axis) % size, 2);
    Value at = start + positions(x.builder(), longest, axis + 1, x.rank() + 1);
    Value windows = call(Take{axis}, {x, reshape(minimum(at, end - 1), {size, longest})});
    Value pooled = combine == "max" ? reduce("max", windows, {axis + 1})
                                    : reduce("add", where(at < end, windows, x.scalar(0.0)), {axis + 1});
    return {drop_axes(pooled, {axis + 1}), drop_axes(end - start, {axis + 1})};
  }
};
FERRULE_COMPOSITE(AdaptivePool, 1, 1);

}  // namespace

Pool rounded_up(Pool pool, const Value& x) {
  for (int64_t axis = 0; axis < pool.axes(); ++axis) {
    Expr reach = pool.before[axis] + x.dim(axis + 1), span = pool.span(axis, pool.window[axis]),
         stride = pool.strides[axis];
    Expr steps = ceil_div(reach + pool.after[axis] - span, stride);
    steps = select(steps * stride >= reach, steps - 1, steps);
    pool.after[axis] = steps * stride + span - reach;
  }
  return pool;
}

Value average_pool(Pool pool, const Value& x, bool rounds_up, bool counts_padding) {
  pool.combine = "add";
  Pool sum = rounds_up ? rounded_up(pool, x) : pool;
  // The divisor is the same pool over ones, on the input or on its declared padding too.
  Pool count = sum;
  Exprs extent = with_entry(with_entry(x.shape(), 0, 1), x.rank() - 1, 1);
  for (int64_t axis = 0; counts_padding && axis < sum.axes(); ++axis) {
    extent[axis + 1] = pool.before[axis] + extent[axis + 1] + pool.after[axis];
    count.before[axis] = 0;
    count.after[axis] = sum.after[axis] - pool.after[axis];
  }
  Value wide = summable(x);
  // A window that holds only padding has a mean of 0.
  Value divisor = count.is_padded() ? maximum(call(count, {broadcast(wide.scalar(1.0), extent)}), 1)
                                    : wide.scalar(product(ir::to_dims(sum.window)));
  return cast(x.dtype(), call(sum, {wide}) / divisor);
}

}  // namespace ferrule::ops
