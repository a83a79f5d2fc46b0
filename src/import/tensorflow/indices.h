#pragma once

// Indexing as TensorFlow does it: a negative index is out of range, and does not count from the end.

#include "import/tensorflow/node.h"

namespace ferrule::import::tensorflow {

/// As i64, with each negative index replaced by one that no axis reaches.
Value strict(const Value& indices);

Value gather(const Value& x, const Value& indices, int64_t axis);

/// `x` with each slice of `updates` combined into the row that `rows` gives for it.
Value scatter_rows(const std::string& combine, const Value& x, const Value& rows, const Value& updates);

/// Whether a node that takes coordinates asks to skip those that are out of range.
bool ignores_bad_indices(Node& n);
/// Whether each row of strict coordinates lies within `shape`. The last axis stays.
Value in_range(const Value& coordinates, const Dims& shape);

/// The positions at which a vector of bools is true.
Value true_positions(const Value& mask);

/// Whether `indices` is known to be 0, 1, 2 and so on.
bool counts_up(const Value& indices);

}  // namespace ferrule::import::tensorflow
