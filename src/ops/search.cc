// Composites that find elements, or place them by index.

#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/core/order.h"
#include "ops/formulas.h"

namespace ferrule::ops {
namespace {

/// The position of an extreme among the elements of `axis`, counted in row-major order if there are several.
struct ExtremePosition {
  std::optional<Ints> axis;
  bool keepdims = false;
  bool last = false;  ///< Of equal elements.
  static void fields(auto&& f) {
    f("axis", &ExtremePosition::axis);
    f("keepdims", &ExtremePosition::keepdims);
    f("last", &ExtremePosition::last);
  }

  Value find(const char* extreme, const Value& x) const {
    Ints axes = axis ? resolve_axes(*axis, x.rank()) : iota(0, x.rank()), others = iota(0, x.rank());
    std::ranges::sort(axes);
    std::erase_if(others, [&](int64_t other) { return contains(axes, other); });
    ir::Dims kept = x.shape();
    for (int64_t reduced : axes) kept[reduced] = 1;
    auto end = std::ssize(others);
    Value found =
        axes.size() == 1
            ? position_of(extreme, x, axes[0], last)
            : position_of(extreme, merge_axes(transpose(x, concat(others, axes)), end, x.rank()), end, last);
    return reshape(found, keepdims ? kept : permuted(x.shape(), others));
  }
};

struct Argmin : ExtremePosition {
  static constexpr const char* name = "argmin";
  Value formula(const Values& x) const { return find("min", x[0]); }
};
FERRULE_COMPOSITE(Argmin, 1, 1);

struct Argmax : ExtremePosition {
  static constexpr const char* name = "argmax";
  Value formula(const Values& x) const { return find("max", x[0]); }
};
FERRULE_COMPOSITE(Argmax, 1, 1);

struct Sort {
  static constexpr const char* name = "sort";
  int64_t axis = -1;
  bool descending = false;
  static void fields(auto&& f) {
    f("axis", &Sort::axis);
    f("descending", &Sort::descending);
  }

  Value formula(const Values& x) const {
    return call(TakeAlong{axis}, {x[0], call(Argsort{axis, descending}, x)});
  }
};
FERRULE_COMPOSITE(Sort, 1, 1);

/// For each of the second operand's elements, how many of the sorted last axis of the first are less than it,
/// or with `right`, not greater. The axes before that are shared, if there are any.
struct SearchSorted {
  static constexpr const char* name = "searchsorted";
  bool right = false;
  static void fields(auto&& f) { f("right", &SearchSorted::right); }

  Value formula(const Values& x) const {
    Value sorted = require_axes(x[0], 1);
    const Value& wanted = x[1];
    // A short row is quicker to count through, in vectors.
    constexpr int64_t longest_counted = 64;
    if (!is_true(sorted.dim(-1) <= longest_counted) && (sorted.rank() == 1 || sorted.rank() == wanted.rank()))
      return call(Bisect{right}, x);
    Value row = sorted.rank() == 1 ? sorted : insert_axis(sorted, sorted.rank() - 1);
    Value each = insert_axis(wanted, wanted.rank());
    Value before = cast(DType::I64, right ? row <= each : row < each);
    return reshape(reduce("add", before, {before.rank() - 1}), wanted.shape());
  }
};
FERRULE_COMPOSITE(SearchSorted, 2, 2);

/// The first operand, with the third written where `take_along` would read. See `ScatterNd`.
struct ScatterAlong {
  static constexpr const char* name = "scatter_along";
  int64_t axis = 0;
  std::string combine;
  static void fields(auto&& f) {
    f("axis", &ScatterAlong::axis);
    f("combine", &ScatterAlong::combine);
  }

  Value formula(const Values& x) const {
    if (x[1].rank() != x[0].rank())
      throw Error(ErrorKind::Value, "the indices have {} axes, but the data has {}", x[1].rank(),
                  x[0].rank());
    Value coordinates = coordinates_along(require_integer(x[1]), resolve_axis(axis, x[0].rank()));
    return call(ScatterNd{combine}, {x[0], coordinates, x[2]});
  }
};
FERRULE_COMPOSITE(ScatterAlong, 3, 3);

}  // namespace
}  // namespace ferrule::ops
