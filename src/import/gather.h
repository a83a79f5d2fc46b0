#pragma once

// Indexing in which a negative index is out of range, and does not count from the end.

#include "import/node.h"

namespace ferrule::import {

/// As i64, with each index that is not `valid` replaced by one that no axis reaches.
Value spoiled_unless(const Value& valid, const Value& indices);
/// Spoils the negative ones.
Value strict(const Value& indices);

/// As i64. The run fails unless each of these numbers is from 0 to `most`.
Value within(const Value& numbers, const Dim& most);

Value gather(const Value& x, const Value& indices, int64_t axis);

/// `x` with each slice of `updates` combined into the row that `rows` gives for it.
Value scatter_rows(const std::string& combine, const Value& x, const Value& rows, const Value& updates);

/// Reverses the first `lengths` elements along `axis`. The lengths broadcast against `x`.
Value reverse_prefixes(const Value& x, const Value& lengths, int64_t axis);

/// An integer that rises with the float `x`. Both zeros have one key, and NaN has the least.
Value order_key(const Value& x);
/// Where each element of `x` is in the vector `keys`, or the number of keys if it is not. The last of equal
/// keys counts, and NaN matches NaN.
Value position_among(const Value& keys, const Value& x);
/// The row of `values` that belongs to each element's key, or else `absent`.
Value look_up(const Value& keys, const Value& values, const Value& x, const Value& absent);

/// The positions at which a vector of bools is true.
Value true_positions(const Value& mask);

}  // namespace ferrule::import
