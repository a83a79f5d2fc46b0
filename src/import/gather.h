#pragma once

// Indexing in which a negative index is out of range, and does not count from the end.

#include "import/node.h"

namespace ferrule::import {

/// As i64, with each negative index replaced by one that no axis reaches.
Value strict(const Value& indices);

Value gather(const Value& x, const Value& indices, int64_t axis);

/// `x` with each slice of `updates` combined into the row that `rows` gives for it.
Value scatter_rows(const std::string& combine, const Value& x, const Value& rows, const Value& updates);

/// The positions at which a vector of bools is true.
Value true_positions(const Value& mask);

}  // namespace ferrule::import
