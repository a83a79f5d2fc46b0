#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace ferrule {

using Ints = std::vector<int64_t>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// `begin, begin + 1, ..., end - 1`
inline Ints iota(int64_t begin, int64_t end) {
  Ints values(std::max<int64_t>(end - begin, 0));
  std::iota(values.begin(), values.end(), begin);
  return values;
}

template <class Range, class Function>
auto map(const Range& items, const Function& function) {
  std::vector<std::decay_t<decltype(function(*std::begin(items)))>> results;
  results.reserve(std::size(items));
  for (const auto& item : items) results.push_back(function(item));
  return results;
}

template <class Range, class T>
bool contains(const Range& items, const T& item) {
  return std::find(std::begin(items), std::end(items), item) != std::end(items);
}

template <class T>
std::vector<T> concat(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// `items` with entry `at` replaced.
template <class T>
std::vector<T> with_entry(std::vector<T> items, int64_t at, std::type_identity_t<T> value) {
  items[at] = std::move(value);
  return items;
}

/// The items in [begin, end).
template <class T>
std::vector<T> sublist(const std::vector<T>& items, int64_t begin, int64_t end) {
  return {items.begin() + begin, items.begin() + end};
}

/// `result[i] = items[order[i]]`
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Ints& order) {
  return map(order, [&](int64_t i) { return items[i]; });
}

inline Ints inverse_permutation(const Ints& order) {
  Ints inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

}  // namespace ferrule
