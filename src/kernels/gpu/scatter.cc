// Each element of each update has a thread. Of the updates to one place, a single one does the writing, so no
// atomics are needed and every run gives the same bits. Few updates find those that share their place by
// looking through them all. Many are sorted by place, which makes such updates neighbours.

#include "kernels/gpu/scatter.h"

#include "arith/rewrite.h"
#include "kernels/gpu/runs.h"
#include "kernels/gpu/sort.h"
#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

constexpr int64_t most_unsorted = 1024, scattering_threads = 256;
/// Each level of totals has one for so many of the level below.
constexpr int64_t fan_in = 32, most_levels = 3;

/// A number for the place that each row of coordinates names.
struct NumberPlaces {
  static constexpr const char* name = "gpu.number_places";
  static constexpr ir::Fusion fusion = ir::Fusion::Injective;
  Exprs extents;
  static void fields(auto&& f) { f("extents", &NumberPlaces::extents); }

  /// Narrow numbers sort sooner.
  DType dtype() const { return is_true(product(extents) <= INT32_MAX) ? DType::I32 : DType::I64; }

  ir::TensorInfo infer(ir::TypeContext& ctx) const {
    ctx.require_length(ctx[0].shape.size(), 2, "the shape of the coordinates");
    ctx.unify(ctx[0].dim(1), std::ssize(extents), "the numbers of coordinates and of extents");
    return {dtype(), {ctx[0].dim(0)}};
  }
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const {
    return te::compute(result, [&](const Index& i) {
      return cast(dtype(), flatten(ops::coordinates_in(x[0], i, extents), extents));
    });
  }
};

FERRULE_OP(NumberPlaces, 1, 1);
FERRULE_OP(Scatter, 3, Scatter::first_totals + most_levels);

/// The updates as a matrix, with a row for each and a column for each element of a slice.
struct Layout {
  Ints order;
  Exprs positions, extents, slice;

  Layout(const ops::ScatterNd& scatter, const Exprs& data, const Exprs& indices)
      : order(scatter.order_of_axes(std::ssize(data))),
        positions(sublist(indices, 0, std::ssize(indices) - 1)),
        extents(sublist(permuted(data, order), 0, indices.back()->value)),
        slice(sublist(permuted(data, order), indices.back()->value, std::ssize(data))) {}

  Expr updates() const { return product(positions); }
  Expr columns() const { return product(slice); }
};

class ScatterWriter {
 public:
  ScatterWriter(loop::Builder& b, const Group& group)
      : b_(b),
        group_(group),
        op_(ir::decode_attrs<Scatter>(group.anchor()->attrs)),
        x_(group.anchor_operands()),
        layout_(op_, x_[0].shape(), x_[1].shape()) {}

  /// A warp has some columns of one update.
  void write_few() {
    loop::Team warp{warp_size};
    Expr updates = layout_.updates(), columns = layout_.columns(), across = ceil_div(columns, warp_size),
         warps = updates * across;
    int together = power_of_two_for(warps->bounds.hi, 1, scattering_threads / warp_size);
    b_.blocks(ceil_div(warps, together), together * warp_size, [&](const Expr& block) {
      Expr number = block * together + b_.thread() / warp_size, real = clamped(b_, number, warps);
      Expr update = b_.let_index("update", real / across, updates),
           column = real % across * warp_size + warp.rank(b_), place = place_of(update);
      auto [first, last] = ends_of_updates_to(place, update, warp);
      b_.when(number < warps && column < columns && eq(update, last), [&, first = first] {
        Expr own = b_.let_index("column", column, columns), offset = offset_of(place, own);
        b_.loop("other", op_.combine.empty() ? 0 : update - first, [&](const Expr& step) {
          Expr other = b_.let_index("other", first + step, updates);
          b_.when(eq(place_of(other), place),
                  [&] { op_.update(b_, group_.out(), offset, term(other, own)); });
        });
        op_.update(b_, group_.out(), offset, term(update, own));
      });
    });
  }

  void write_sorted() {
    b_.parallel({sorted(), layout_.columns()}, 0, [&](const Index& item) {
      const Expr &rank = item[0], &column = item[1];
      Expr place = in_range(place_at(rank), product(layout_.extents));
      if (op_.combine.empty()) {
        return b_.when(!lands_on(place, rank + 1), [&] {
          b_.store(group_.out(), offset_of(place, column), term(update_at(rank), column));
        });
      }
      b_.when(!lands_on(place, rank - 1), [&] { combine_from(rank, place, column); });
    });
  }

 private:
  Expr read(size_t operand, const Index& index) const { return te::inline_reads(x_[operand](index)); }
  Expr term(const Expr& update, const Expr& column) const {
    return read(2, concat(unflatten(update, layout_.positions), unflatten(column, layout_.slice)));
  }
  Expr offset_of(const Expr& place, const Expr& column) const {
    Index at = concat(unflatten(place, layout_.extents), unflatten(column, layout_.slice));
    return flatten(permuted(at, inverse_permutation(layout_.order)), x_[0].shape());
  }

  // ---- Few updates ----

  Expr place_of(const Expr& update) {
    Index at = ops::coordinates_in(x_[1], unflatten(update, layout_.positions), layout_.extents,
                                   group_.anchor_status());
    return b_.let_index("place", te::inline_reads(flatten(at, layout_.extents)), product(layout_.extents));
  }

  /// The first and the last of the updates to `place`, of which `known` is one.
  std::pair<Expr, Expr> ends_of_updates_to(const Expr& place, const Expr& known, loop::Team team) {
    Expr updates = layout_.updates();
    if (updates == 1) return {0, 0};
    auto as_ends = [](const Expr& update) {
      return Exprs{-cast(DType::I32, update), cast(DType::I32, update)};
    };
    Exprs ends = map(as_ends(known), [&](const Expr& end) { return b_.local("end", end); });
    b_.loop("step", ceil_div(updates, team.size), [&](const Expr& step) {
      Expr other = clamped(b_, step * team.size + team.rank(b_), updates);
      Exprs wider = larger_of_each(ends, as_ends(select(eq(place_of(other), place), other, known)));
      for (size_t i = 0; i < ends.size(); ++i) b_.assign(ends[i], wider[i]);
    });
    all_reduce(b_, team, ends, larger_of_each);
    return {b_.let_index("first", cast(DType::I64, -ends[0]), updates),
            b_.let_index("last", cast(DType::I64, ends[1]), updates)};
  }

  // ---- Sorted updates. A rank is a position in their order. ----

  /// A run goes on after a bad index, so what an earlier launch gave may be anything.
  Expr in_range(const Expr& given, const Expr& extent) {
    return b_.let_index("given", checked(cast(DType::I64, given), extent, group_.anchor_status()), extent);
  }

  const Expr& sorted() const { return x_[Scatter::order_operand].dim(0); }
  Expr update_at(const Expr& rank) { return in_range(read(Scatter::order_operand, {rank}), sorted()); }
  Expr place_at(const Expr& rank) {
    return cast(DType::I64, read(Scatter::places_operand, {update_at(rank)}));
  }
  /// There need be no such rank.
  Expr lands_on(const Expr& place, const Expr& rank) {
    return 0 <= rank && rank < sorted() && eq(place_at(clamped(b_, max(rank, 0), sorted())), place);
  }

  /// Each step takes the longest stretch that has a total and lands wholly on this place. So a histogram's
  /// fullest bin costs a few hundred steps.
  void combine_from(const Expr& first, const Expr& place, const Expr& column) {
    Expr offset = offset_of(place, column), total = b_.local("total", load(group_.out(), offset)),
         next = b_.local("next", first), has_more = b_.local("has_more", arith::boolean(true));
    b_.repeat_while(has_more, [&] {
      Expr rank = b_.let_index("rank", next, sorted()),
           part = b_.local("part", term(update_at(rank), column));
      b_.assign(next, rank + 1);
      int64_t span = fan_in;
      for (size_t level = Scatter::first_totals; level < x_.size(); ++level, span *= fan_in) {
        b_.when(eq(rank % span, 0), [&] {
          b_.when(lands_on(place, rank + span - 1), [&] {
            b_.assign(part, read(level, {rank / span, 0, column}));
            b_.assign(next, rank + span);
          });
        });
      }
      b_.assign(total, apply(ops::combiner_named(op_.combine), {total, part}));
      b_.assign(has_more, lands_on(place, b_.let_index("next", next, sorted() + 1)));
    });
    b_.store(group_.out(), offset, total);
  }

  loop::Builder& b_;
  const Group& group_;
  Scatter op_;
  te::Tensors x_;
  Layout layout_;
};

}  // namespace

ir::TensorInfo Scatter::infer(ir::TypeContext& ctx) const {
  ir::TensorInfo result = ScatterNd::infer(ctx);
  Layout layout(*this, ctx[0].shape, ctx[1].shape);
  for (size_t i = places_operand; i < ctx.operands().size(); ++i) {
    bool is_total = i >= first_totals;
    ctx.require_rank(i, 1);
    ctx.require_dtype(is_total ? ctx[i].dtype == result.dtype : is_integer(ctx[i].dtype), i,
                      is_total ? to_string(result.dtype) : "an integer");
    Exprs shape =
        is_total ? Exprs{ctx[i - 1].dim(0) / fan_in, 1, layout.columns()} : Exprs{ctx[places_operand].dim(0)};
    ctx.require_length(ctx[i].shape.size(), std::ssize(shape), "the shape of what is sorted");
    for (size_t axis = 0; axis < shape.size(); ++axis)
      ctx.unify(ctx[i].shape[axis], shape[axis], "the sizes of what is sorted");
    ctx.require(shape[0] <= layout.updates(), "more updates are sorted than there are");
  }
  return result;
}

ops::Value scatter_in_stages(const ops::ScatterNd& scatter, const ops::Values& x, const Target& target) {
  Layout layout(scatter, x[0].shape(), x[1].shape());
  Expr updates = layout.updates(), columns = layout.columns(),
       sorted = updates * min(updates / (target.large(most_unsorted) + 1), 1);
  if (sorted == 0) return ops::call(Scatter{scatter}, x);

  ops::Value places = ops::call(NumberPlaces{layout.extents},
                                {slice_axis(reshape(x[1], {updates, x[1].dim(-1)}), 0, 0, sorted)});
  ops::Value order = sort_in_stages({{}, {sorted}}, places, target), totals;
  ops::Values operands = concat(x, {places, order});
  if (!scatter.combine.empty()) totals = ops::call(ops::Take{}, {reshape(x[2], {updates, columns}), order});
  for (int level = 0; level < most_levels && totals && !is_true(totals.dim(0) < 4 * fan_in); ++level) {
    Expr stretches = totals.dim(0) / fan_in;
    totals = reshape(slice_axis(totals, 0, 0, stretches * fan_in), {stretches, fan_in, columns});
    operands.push_back(totals = reduce(scatter.combine, totals, {1}));
  }
  return ops::call(Scatter{scatter}, operands);
}

Variants scatter_by_places(const Group& group, const Target& target) {
  te::Tensors x = group.anchor_operands();
  Expr is_unsorted = x.size() > Scatter::order_operand
                         ? product(sublist(x[1].shape(), 0, x[1].rank() - 1)) <= target.large(most_unsorted)
                         : arith::boolean(true);
  return {{"few", is_unsorted, [&group](loop::Builder& b) { ScatterWriter(b, group).write_few(); }},
          {"sorted", arith::boolean(true),
           [&group](loop::Builder& b) { ScatterWriter(b, group).write_sorted(); }}};
}

}  // namespace ferrule::kernels::gpu
