// Updates to one place must keep their order. But an axis of the updates is *free* if it is itself one of the
// coordinates, as a slice's axes are, and all but one in `scatter_along`. Updates that differ along it never
// meet, so it can go to threads or to lanes.

#include "kernels/cpu/scatter.h"

#include "arith/rewrite.h"
#include "ops/core/indexing.h"

namespace ferrule::kernels {
namespace {

class ScatterWriter {
 public:
  ScatterWriter(loop::Builder& b, const Group& group, const Target& target)
      : b_(b),
        group_(group),
        target_(target),
        op_(ir::decode_attrs<ops::ScatterNd>(group.anchor()->attrs)),
        x_(group.anchor_operands()),
        shape_(x_[2].shape()),
        axes_(map(shape_, [](const Expr& size) { return size == 1 ? size - 1 : index_var("i", size); })),
        lanes_(target.lanes(x_[2].dtype())) {
    int64_t positions = x_[1].rank() - 1;
    Index given = map(iota(0, x_[1].dim(-1)->value), [&](int64_t k) {
      return te::inline_reads(x_[1](concat(sublist(axes_, 0, positions), {k})));
    });
    given = permuted(concat(given, sublist(axes_, positions, rank())),
                     inverse_permutation(op_.order_of_axes(x_[0].rank())));
    auto is_free = [&](int64_t axis) { return shape_[axis] == 1 || contains(given, axes_[axis]); };
    for (int64_t axis = 0; axis < x_[0].rank(); ++axis)
      place_.push_back(ops::data_index(given[axis], x_[0].dim(axis), group.anchor_status()));

    for (inner_ = rank(); inner_ > 0 && is_free(inner_ - 1);) --inner_;
    for (outer_ = 0; outer_ < inner_ && is_free(outer_);) ++outer_;
    // With nothing to keep in order, the threads get all but the last axis.
    if (inner_ == 0) outer_ = inner_ = std::max<int64_t>(rank() - 1, 0);
  }

  void write() {
    Exprs outer = sublist(shape_, 0, outer_);
    // Each band of places looks through all the updates for its own, which long slices repay.
    Expr bands = has_long_slices() ? ceil_div(b_.cpu_threads(), max(product(outer), 1)) : 1;
    Expr cycles = product(shape_) * 4 / (moves_whole_slices() ? lanes_ : 1);
    b_.parallel(concat(outer, {bands}), cycles, [&](const Index& item) {
      b_.nest(sublist(shape_, outer_, inner_), [&](const Index& ordered) {
        update_slice(concat(sublist(item, 0, outer_), ordered), item.back(), bands);
      });
    });
  }

 private:
  int64_t rank() const { return std::ssize(shape_); }

  bool varies_in_slice(const Expr& coordinate) const {
    return std::ranges::any_of(sublist(axes_, inner_, rank()), [&](const Expr& axis) {
      return !is_const(axis) && mentions(coordinate, axis);
    });
  }

  bool moves_whole_slices() const {
    return inner_ < rank() && std::ranges::all_of(
                                  place_,
                                  [&](const Expr& coordinate) {
                                    return !varies_in_slice(coordinate) ||
                                           find_all(coordinate, arith::Op::Load).empty();
                                  });
  }

  bool has_long_slices() const {
    return outer_ < inner_ && moves_whole_slices() &&
           estimate(product(sublist(shape_, inner_, rank()))) >= target_.large(64);
  }

  /// `e` with `index` for the leading axes.
  Expr at(const Expr& e, const Index& index) const {
    arith::Substitution values;
    for (size_t i = 0; i < index.size(); ++i) {
      if (!is_const(axes_[i])) values.emplace(axes_[i], index[i]);
    }
    return substitute(e, values);
  }

  void update_slice(const Index& position, const Expr& band, const Expr& bands) {
    Index place = place_;
    Expr row = 0, rows = 1;
    for (int64_t axis = 0; axis < x_[0].rank(); ++axis) {
      if (varies_in_slice(place[axis])) continue;
      const Expr& size = x_[0].dim(axis);
      bool is_ordered = !contains(axes_, place[axis]);
      place[axis] = b_.let_index("place", at(place[axis], position), size);
      if (is_ordered) std::tie(row, rows) = std::pair(row * size + place[axis], rows * size);
    }
    Expr height = ceil_div(rows, bands), all = arith::boolean(true);
    b_.when(bands == 1 ? all : band * height <= row && row < (band + 1) * height, [&] {
      if (inner_ == rank()) return update(place, position, all);
      b_.nest(sublist(shape_, inner_, rank() - 1), [&](const Index& within) {
        te::strip_mine(b_, shape_.back(), lanes_, 1, [&](const Expr& last, const Expr& mask) {
          update(place, concat(concat(position, within), {last}), mask);
        });
      });
    });
  }

  void update(const Index& place, const Index& index, const Expr& mask) {
    Expr offset = at(flatten(place, x_[0].shape()), index);
    if (!te::is_harmless(offset)) offset = b_.let("offset", if_then_else(mask, offset, 0));
    op_.update(b_, group_.out(), offset, te::inline_reads(x_[2](index)), mask);
  }

  loop::Builder& b_;
  const Group& group_;
  const Target& target_;
  ops::ScatterNd op_;
  te::Tensors x_;
  Exprs shape_, axes_;  ///< Of the updates.
  int lanes_;
  Index place_;  ///< Where the update at `axes_` goes.
  /// The axes before `outer_` are free, and so are those from `inner_` on, which make a slice.
  int64_t outer_, inner_;
};

}  // namespace

void generate_scatter(loop::Builder& b, const Group& group, const Target& target) {
  ScatterWriter(b, group, target).write();
}

// Updates that would be computed one at a time are better computed first.
Inlining scatter_inlines(const ir::OpCall& scatter, size_t operand, const Target& target) {
  ir::TensorInfo updates = info_of(scatter.args[2]);
  bool has_rows = updates.rank() > 1 && estimate(updates.dim(-1)) >= target.lanes(updates.dtype);
  return operand == 1 || (operand == 2 && has_rows) ? Inlining::Everything : Inlining::Nothing;
}

}  // namespace ferrule::kernels
