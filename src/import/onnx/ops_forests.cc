// The tree ensembles of ai.onnx.ml.

#include <array>
#include <cmath>

#include "import/onnx/converters.h"
#include "import/onnx/forest_writer.h"
#include "import/onnx/scores.h"

namespace ferrule::import::onnx {
namespace {

using Reals = std::vector<double>;

Reals tensor_numbers(Node& n, const std::string& name) {
  runtime::Tensor all = n.tensor_attr(name).tensor().atom().get<ir::Constant>().value;
  return map(iota(0, all.count()),
             [&](int64_t i) { return as_real(arith::read_constant(all.dtype, all.element(i))).value(); });
}

/// A list of floats, which may be a tensor instead, or absent.
Reals reals_attr(Node& n, const std::string& name) {
  Reals plain = n.floats_attr(name, Reals());
  return n.has_attr(name + "_as_tensor") ? tensor_numbers(n, name + "_as_tensor") : plain;
}

template <class... Lists>
size_t common_length(Node& n, const char* what, const Ints& first, const Lists&... others) {
  if (((others.size() != first.size()) || ...)) throw n.error("the lists for its {} differ in length", what);
  return first.size();
}

Trees::Test test_named(Node& n, std::string_view name) {
  constexpr std::array names = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",    "BRANCH_GT",
                                "BRANCH_EQ",  "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"};
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) throw n.unsupported("mode " + quote(name));
  return static_cast<Trees::Test>(found - names.begin());
}

/// Before version 5, a node is known by its tree and its number. `role` starts the names of the leaves'
/// lists.
Trees read_numbered_trees(Node& n, const std::string& role) {
  for (const char* unused : {"nodes_hitrates", "nodes_hitrates_as_tensor"}) n.ignore(unused);
  Ints tree = n.ints_attr("nodes_treeids"), number = n.ints_attr("nodes_nodeids"),
       feature = n.ints_attr("nodes_featureids"), if_true = n.ints_attr("nodes_truenodeids"),
       if_false = n.ints_attr("nodes_falsenodeids"),
       nan_is_true = n.ints_attr("nodes_missing_value_tracks_true", Ints());
  Names modes = n.strings_attr("nodes_modes", {});
  Reals bounds = reals_attr(n, "nodes_values");
  nan_is_true.resize(common_length(n, "nodes", tree, number, feature, if_true, if_false, modes, bounds));
  std::map<std::pair<int64_t, int64_t>, int64_t> places;
  Trees trees;
  for (int64_t i = 0; i < std::ssize(tree); ++i) {
    auto before = places.lower_bound({tree[i], INT64_MIN});
    if (before == places.end() || before->first.first != tree[i]) trees.roots.push_back(i);
    places.emplace_hint(places.end(), std::pair(tree[i], number[i]), i);
  }
  auto place_of = [&](int64_t in_tree, int64_t node) {
    auto found = places.find({in_tree, node});
    if (found == places.end()) throw n.error("tree {} has no node {}", in_tree, node);
    return found->second;
  };
  for (size_t i = 0; i < tree.size(); ++i) {
    Trees::Test test = test_named(n, modes[i]);
    trees.nodes.push_back(test == Trees::IsLeaf ? Trees::Node()
                                                : Trees::Node{test,
                                                              feature[i],
                                                              {bounds[i]},
                                                              place_of(tree[i], if_true[i]),
                                                              place_of(tree[i], if_false[i]),
                                                              nan_is_true[i] != 0});
  }
  Ints leaf_tree = n.ints_attr(role + "_treeids"), leaf = n.ints_attr(role + "_nodeids"),
       target = n.ints_attr(role + "_ids");
  Reals weights = reals_attr(n, role + "_weights");
  for (size_t i = 0, count = common_length(n, "leaves", leaf_tree, leaf, target, weights); i < count; ++i)
    trees.nodes[place_of(leaf_tree[i], leaf[i])].weights.emplace_back(target[i], weights[i]);
  return trees;
}

/// `how` is in lower case.
Value aggregate(Node& n, Trees trees, const std::string& how) {
  trees.targets = n.count_attr("n_targets", 1);
  trees.combine = how == "min" || how == "max" ? how : "add";
  Value totals = write_forest(n, trees, feature_rows(n));
  return how == "average" ? totals / static_cast<double>(trees.roots.size()) : totals;
}

Value plus_base(Node& n, const Value& scores, const Reals& base) {
  return base.empty() ? scores : reshape(scores + n.vector(scores.dtype(), base), scores.shape());
}

Value forest_regressor(Node& n) {
  std::string how = n.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  std::ranges::transform(how, how.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return post_transform(
      n, plus_base(n, aggregate(n, read_numbered_trees(n, "target"), how), reals_attr(n, "base_values")));
}

/// For two classes, converters give weights to one target only, and those are the second class's.
Items forest_classifier(Node& n) {
  Item labels = class_labels(n, "classlabels_int64s");
  Trees trees = read_numbered_trees(n, "class");
  Ints used = n.ints_attr("class_ids");
  Reals base = reals_attr(n, "base_values");
  trees.targets = stored(labels).count()->value;
  bool is_binary = trees.targets == 2 && !used.empty() && used == Ints(used.size(), used[0]);
  Value scores = plus_base(n, write_forest(n, trees, feature_rows(n)), base);
  if (is_binary) {
    bool is_probability = n.string_attr("post_transform", "NONE") == "NONE" &&
                          std::ranges::min(reals_attr(n, "class_weights")) >= 0;
    scores = two_classes(slice_axis(scores, 1, used[0], 1), is_probability);
  }
  return {best_labels(labels, scores), post_transform(n, scores)};
}

Value tree_ensemble(Node& n) {
  n.ignore("nodes_hitrates");
  Ints feature = n.ints_attr("nodes_featureids"), if_true = n.ints_attr("nodes_truenodeids"),
       if_false = n.ints_attr("nodes_falsenodeids"), true_is_leaf = n.ints_attr("nodes_trueleafs"),
       false_is_leaf = n.ints_attr("nodes_falseleafs"),
       nan_is_true = n.ints_attr("nodes_missing_value_tracks_true", Ints()),
       target = n.ints_attr("leaf_targetids");
  Reals modes = tensor_numbers(n, "nodes_modes"), bounds = tensor_numbers(n, "nodes_splits"),
        weights = tensor_numbers(n, "leaf_weights"),
        members = n.has_attr("membership_values") ? tensor_numbers(n, "membership_values") : Reals();
  nan_is_true.resize(
      common_length(n, "nodes", feature, if_true, if_false, true_is_leaf, false_is_leaf, modes, bounds));
  auto leaves = static_cast<int64_t>(common_length(n, "leaves", target, weights));
  Trees trees{std::vector<Trees::Node>(feature.size()), n.ints_attr("tree_roots")};
  auto child = [&](int64_t number, int64_t is_leaf) {
    if (number < 0 || number >= (is_leaf != 0 ? leaves : std::ssize(feature)))
      throw n.error("there is no {} {}", is_leaf != 0 ? "leaf" : "node", number);
    if (is_leaf == 0) return number;
    trees.nodes.push_back({.weights = {{target[number], weights[number]}}});
    return std::ssize(trees.nodes) - 1;
  };
  auto next_set = members.begin();
  for (size_t i = 0; i < feature.size(); ++i) {
    if (std::isnan(modes[i]) || modes[i] < 0 || modes[i] > static_cast<double>(Trees::Member))
      throw n.unsupported(fmt::format("mode {}", modes[i]));
    Trees::Node node{static_cast<Trees::Test>(modes[i]),
                     feature[i],
                     {bounds[i]},
                     child(if_true[i], true_is_leaf[i]),
                     child(if_false[i], false_is_leaf[i]),
                     nan_is_true[i] != 0};
    if (node.test == Trees::Member) {  // A NaN ends each set.
      auto end = std::find_if(next_set, members.end(), [](double x) { return std::isnan(x); });
      node.bounds.assign(std::exchange(next_set, end == members.end() ? end : end + 1), end);
    }
    trees.nodes[i] = std::move(node);
  }
  constexpr std::array ways = {"average", "sum", "min", "max"};
  int64_t way = n.int_attr("aggregate_function", 1);
  if (way < 0 || way >= std::ssize(ways)) throw n.unsupported(fmt::format("aggregate_function {}", way));
  Value scores = aggregate(n, std::move(trees), ways[way]);
  return cast(n.input(0).dtype(), post_transform(n, scores, n.int_attr("post_transform", 0)));
}

}  // namespace

Converters forest_converters() {
  return {
      {"ai.onnx.ml.TreeEnsemble", 5, tree_ensemble},
      {"ai.onnx.ml.TreeEnsembleClassifier", 1, forest_classifier},
      {"ai.onnx.ml.TreeEnsembleRegressor", 1, forest_regressor},
  };
}

}  // namespace ferrule::import::onnx
