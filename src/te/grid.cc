#include "te/grid.h"

#include <array>
#include <set>

#include "arith/print.h"

namespace ferrule::te {
namespace {

constexpr std::array block_axes = {Mark::BlockX, Mark::BlockY, Mark::BlockZ},
                     thread_axes = {Mark::ThreadX, Mark::ThreadY, Mark::ThreadZ};

}  // namespace

Grid::Grid(const std::deque<Nest>& nests) {
  for (const Nest& nest : nests) {
    for (size_t i = 0; i < nest.loops.size(); ++i) {
      const Expr& length = nest.loops[i]->extent;
      if (is_thread(nest.marks[i]) && as_int(length).value_or(INT64_MAX) > 1 << 16) {
        throw nest.stage
            ->error("{} has {} iterations, and cannot be bound to {}", nest.loops[i], length, nest.marks[i])
            .hint("a block has a small, fixed number of threads; split the loop and bind the fixed part");
      }
      if (is_bound(nest.marks[i])) extents_[nest.marks[i]] = max(extent(nest.marks[i]), length);
    }
  }
}

int Grid::threads() const {
  return static_cast<int>(std::min<int64_t>(
      INT32_MAX, (extent(Mark::ThreadX) * extent(Mark::ThreadY) * extent(Mark::ThreadZ))->value));
}

loop::Team Grid::team(Mark axis) const {
  loop::Team team{static_cast<int>(extent(axis)->value)};
  for (Mark faster : thread_axes) team.stride *= faster < axis ? static_cast<int>(extent(faster)->value) : 1;
  return team;
}

arith::Substitution Grid::coordinates(loop::Builder& b, const Expr& block) const {
  arith::Substitution values;
  for (const auto& [axes, number] : {std::pair(block_axes, block), std::pair(thread_axes, b.thread())}) {
    Exprs position = unflatten(number, {extent(axes[2]), extent(axes[1]), extent(axes[0])});
    for (size_t i = 0; i < axes.size(); ++i)
      values[coordinate_of(axes[i])] =
          b.let_index(to_string(axes[i]).c_str(), position[2 - i], extent(axes[i]));
  }
  return values;
}

Expr Grid::writers(const Nest& nest, bool stores_once) const {
  if (empty() || (nest.parent != nullptr && !nest.is_shared)) return arith::boolean(true);
  // Along an axis that picks no element, all threads end up with the same values.
  Expr first = arith::boolean(true), predicate = nest.stage->store_predicate;
  Exprs elements(thread_axes.size(), 1);
  std::array<bool, thread_axes.size()> picks{};
  for (size_t axis = 0; axis < thread_axes.size(); ++axis) {
    size_t loop = std::ranges::find(nest.marks, thread_axes[axis]) - nest.marks.begin();
    bool is_used = loop < nest.marks.size();
    if (is_used && predicate.defined())
      predicate = substitute(predicate, nest.stage->leaves[loop], coordinate_of(thread_axes[axis]));
    picks[axis] = is_used && !nest.reduces(loop);
    if (picks[axis]) elements[axis] = nest.loops[loop]->extent;
    if (!picks[axis]) first = first && eq(coordinate_of(thread_axes[axis]), 0);
  }
  if (!predicate.defined()) return first;

  Exprs coordinates = map(thread_axes, coordinate_of),
        lengths = map(thread_axes, [this](Mark axis) { return extent(axis); });
  std::set<int64_t> written;
  for (int64_t thread = 0; thread < threads(); ++thread) {
    Exprs position = unflatten(thread, lengths);
    Expr stores = substitute(predicate, pair_up(coordinates, position));
    if (!is_const(stores))
      throw nest.stage->error("the store predicate {} depends on more than threadIdx", predicate);
    for (size_t axis = 0; axis < position.size(); ++axis) {
      if (!picks[axis]) position[axis] = 0;
      stores = stores && position[axis] < elements[axis];
    }
    if (is_true(stores)) written.insert(flatten(position, elements)->value);
  }
  if (std::ssize(written) < product(elements)->value) {
    throw nest.stage
        ->error("the store predicate {} leaves some elements with no thread to store them", predicate)
        .hint(fmt::format("it may choose only among threads that hold the same element, as {} does", first));
  }
  return stores_once && !nest.is_shared ? predicate : first;
}

}  // namespace ferrule::te
