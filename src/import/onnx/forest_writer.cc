#include "import/onnx/forest_writer.h"

#include <array>
#include <bit>
#include <cmath>
#include <set>

#include "import/gather.h"
#include "ops/core/forest.h"
#include "support/stack.h"

namespace ferrule::import::onnx {
namespace {

using ops::Forest;

/// Restates every test as comparisons of `order_key`s. NaN is then the least key, or in a second copy of its
/// feature the greatest, so it needs no test of its own.
template <class Real, class Key>
class ForestWriter {
 public:
  ForestWriter(const SourceNode& n, const Trees& trees)
      : n_(n), trees_(trees), records_(trees.nodes.size()) {}

  Value write(const Value& x) {
    std::vector<Span> spans = map(trees_.roots, [this](int64_t root) { return span_of(root); });
    for (const Span& span : spans) width_ = std::max(width_, span.second - span.first + 1);
    std::vector<int32_t> roots;
    for (size_t t = 0; t < spans.size(); ++t) {
      first_target_ = std::min(spans[t].first, trees_.targets - width_);
      roots.push_back(place(record_of(trees_.roots[t])));
      roots.push_back(static_cast<int32_t>(first_target_));
    }
    Value keys = keys_of(x);
    Value sums = call(Forest{trees_.combine, trees_.targets},
                      {keys, n_.table(keys.dtype(), {std::ssize(table_), Forest::Fields}, table_),
                       n_.table(DType::I32, {std::ssize(spans), 2}, roots),
                       n_.table(x.dtype(), {std::ssize(leaves_) / width_, width_}, leaves_)});
    return trees_.combine == "add" ? sums : where(equal(sums, neutral()), sums.scalar(0.0), sums);
  }

 private:
  using Record = std::array<Key, Forest::Fields>;
  using Span = std::pair<int64_t, int64_t>;
  /// The keys up to `last`, from where the one before ends, go to `node`.
  struct Range {
    Key last;
    int64_t node;
  };
  static constexpr Key least = std::numeric_limits<Key>::min(), greatest = std::numeric_limits<Key>::max();
  static constexpr Key itself = -1;

  const Trees::Node& node_at(int64_t i) const {
    if (i < 0 || i >= std::ssize(trees_.nodes)) throw n_.error("a tree leads to a node that does not exist");
    return trees_.nodes[i];
  }

  /// The first and the last target of a tree's leaves. It also claims the nodes for that tree.
  Span span_of(int64_t root) {
    Span span{trees_.targets - 1, 0};
    for (Ints pending = {root}; !pending.empty();) {
      int64_t i = pending.back();
      pending.pop_back();
      const Trees::Node& node = node_at(i);
      auto [owner, is_new] = owners_.try_emplace(i, root);
      if (owner->second != root) throw n_.unsupported("a node that is in two trees");
      if (is_new && node.test != Trees::IsLeaf) pending.insert(pending.end(), {node.if_true, node.if_false});
      for (auto [target, weight] : node.weights) {
        if (target < 0 || target >= trees_.targets)
          throw n_.error("a leaf is for target {}, of {}", target, trees_.targets);
        span = {std::min(span.first, target), std::max(span.second, target)};
      }
    }
    return span;
  }

  double neutral() const {
    return trees_.combine == "add" ? 0 : trees_.combine == "min" ? HUGE_VAL : -HUGE_VAL;
  }

  Record leaf_record(const Trees::Node& leaf) {
    size_t start = leaves_.size();
    leaves_.resize(start + width_, static_cast<Real>(neutral()));
    for (auto [target, weight] : leaf.weights) {
      Real &value = leaves_[start + target - first_target_], added = static_cast<Real>(weight);
      value = trees_.combine == "add"   ? value + added
              : trees_.combine == "min" ? std::min(value, added)
                                        : std::max(value, added);
    }
    return {0, greatest, itself, static_cast<Key>(start / width_)};
  }

  /// The key of the greatest number that is at most `bound`, and whether that is `bound` itself.
  static std::pair<Key, bool> key_of(double bound) {
    auto near = static_cast<Real>(bound);
    auto bits = std::bit_cast<Key>(std::abs(near));
    return {(near < 0 ? -bits : bits) - (near > bound ? 1 : 0), near == bound};
  }

  std::vector<Range> ranges_of(const Trees::Node& node) const {
    bool is_reversed =
        node.test == Trees::AtLeast || node.test == Trees::Above || node.test == Trees::Unequal;
    int64_t inside = is_reversed ? node.if_false : node.if_true,
            outside = is_reversed ? node.if_true : node.if_false;
    if (node.test < Trees::Equal) {
      if (std::isnan(node.bounds[0])) return {{greatest, node.if_false}};
      auto [key, is_exact] = key_of(node.bounds[0]);
      bool excludes_bound = is_exact && (node.test == Trees::Below || node.test == Trees::AtLeast);
      return {{excludes_bound ? key - 1 : key, inside}, {greatest, outside}};
    }
    std::set<Key> members;
    for (double bound : node.bounds) {
      if (!std::isnan(bound) && key_of(bound).second) members.insert(key_of(bound).first);
    }
    std::vector<Range> ranges;
    for (Key key : members) ranges.insert(ranges.end(), {{key - 1, outside}, {key, inside}});
    return concat(std::move(ranges), {{greatest, outside}});
  }

  Record branch_record(const Trees::Node& node) {
    std::vector<Range> ranges = ranges_of(node);
    int64_t for_nan = node.nan_is_true || node.test == Trees::Unequal ? node.if_true : node.if_false;
    bool nan_is_greatest = ranges.front().node != for_nan && ranges.back().node == for_nan;
    if (ranges.front().node != for_nan && !nan_is_greatest) ranges.insert(ranges.begin(), {least, for_nan});
    auto column = columns_.try_emplace({node.feature, nan_is_greatest}, columns_.size()).first;
    return bisect(static_cast<Key>(column->second), ranges);
  }

  Record bisect(Key column, std::span<const Range> ranges) {
    if (ranges.size() == 1) return record_of(ranges[0].node);
    size_t half = ranges.size() / 2;
    Record low = bisect(column, ranges.first(half)), high = bisect(column, ranges.subspan(half));
    Key next = place(low);
    place(high);
    return {column, ranges[half - 1].last, next, 0};
  }

  Record record_of(int64_t i) {
    require_stack();
    auto& [is_begun, record] = records_[i];
    if (record) return *record;
    if (std::exchange(is_begun, true)) throw n_.error("a tree leads back to one of its own nodes");
    return *(record = node_at(i).test == Trees::IsLeaf ? leaf_record(node_at(i)) : branch_record(node_at(i)));
  }

  int32_t place(Record record) {
    auto number = static_cast<int32_t>(table_.size());
    if (record[Forest::Next] == itself) record[Forest::Next] = number;
    table_.push_back(record);
    return number;
  }

  Value keys_of(const Value& x) const {
    Ints features(columns_.size());
    std::vector<Key> nan_keys(columns_.size());
    for (const auto& [feature, column] : columns_) {
      features[column] = feature.first;
      nan_keys[column] = feature.second ? greatest : least;
      n_.builder().require(
          feature.first < x.dim(1),
          fmt::format("{}: a tree reads feature {}, and the input has fewer", n_.op_type(), feature.first));
    }
    Value read = gather(x, n_.vector(features), 1), keys = order_key(read);
    keys = where(is_nan(read), n_.table(keys.dtype(), {std::ssize(features)}, nan_keys), keys);
    return features.empty() ? pad_axis(keys, 1, 0, 1) : keys;  // Even a leaf reads a key.
  }

  const SourceNode& n_;
  const Trees& trees_;
  std::unordered_map<int64_t, int64_t> owners_;
  std::vector<std::pair<bool, std::optional<Record>>> records_;
  std::map<std::pair<int64_t, bool>, size_t> columns_;  ///< By feature, and whether NaN is its greatest key.
  std::vector<Record> table_;
  std::vector<Real> leaves_;
  int64_t width_ = 1, first_target_ = 0;
};

}  // namespace

Value write_forest(const SourceNode& n, const Trees& trees, const Value& x) {
  if (trees.roots.empty()) throw n.error("it has no trees");
  return x.dtype() == DType::F64 ? ForestWriter<double, int64_t>(n, trees).write(x)
                                 : ForestWriter<float, int32_t>(n, trees).write(x);
}

}  // namespace ferrule::import::onnx
