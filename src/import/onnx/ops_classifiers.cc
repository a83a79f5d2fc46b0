// The linear models and support vector machines of ai.onnx.ml.

#include "import/control.h"
#include "import/gather.h"
#include "import/onnx/converters.h"
#include "import/onnx/scores.h"
#include "ops/formulas.h"

namespace ferrule::import::onnx {
namespace {

/// An attribute as a matrix with `rows` rows, in the dtype of `like`.
Value matrix_attr(Node& n, const char* name, int64_t rows, const Value& like) {
  std::vector<double> all = n.floats_attr(name);
  if (rows < 1 || std::ssize(all) % rows != 0) throw n.error("{} does not divide into {} rows", name, rows);
  return reshape(n.vector(like.dtype(), all), {rows, std::ssize(all) / rows});
}

Value times_rows(const Value& x, const Value& rows) { return call("matmul", {x, swap_axes(rows, 0, 1)}); }

Value linear_scores(Node& n, int64_t targets) {
  Value x = feature_rows(n), scores = times_rows(x, matrix_attr(n, "coefficients", targets, x));
  std::vector<double> intercepts = n.floats_attr("intercepts", std::vector<double>());
  return intercepts.empty() ? scores : scores + n.vector(x.dtype(), intercepts);
}

Items linear_classifier(Node& n) {
  n.ignore("multi_class");  // It says how the model was trained.
  Item labels = class_labels(n);
  int64_t classes = stored(labels).count()->value;
  int64_t given = std::ssize(n.floats_attr("intercepts", std::vector<double>()));
  Value scores = linear_scores(n, given > 0 ? given : classes);
  if (given != 1 || classes != 2) return {best_labels(labels, scores), post_transform(n, scores)};
  bool is_raw = n.string_attr("post_transform", "NONE") == "NONE";
  return {best_labels(labels, two_classes(scores, false)), post_transform(n, two_classes(scores, is_raw))};
}

/// Between each row and each of `vectors`.
Value kernel_values(Node& n, const Value& x, const Value& vectors) {
  std::string kind = n.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  std::vector<double> parameters = n.floats_attr("kernel_params", std::vector<double>());
  parameters.resize(3);
  double gamma = parameters[0], offset = parameters[1], degree = parameters[2];
  if (kind == "RBF") {
    Value gap = insert_axis(x, 1) - vectors;
    return exp(drop_axes(reduce("add", gap * gap, {2}), {2}) * -gamma);
  }
  Value dots = times_rows(x, vectors);
  if (kind == "LINEAR") return dots;
  return kind == "POLY" ? call("pow", {dots * gamma + offset, x.scalar(degree)})
                        : call("tanh", {dots * gamma + offset});
}

Value svm_regressor(Node& n) {
  Value x = feature_rows(n), weights = matrix_attr(n, "coefficients", 1, x);
  int64_t count = n.int_attr("n_supports", 0);
  for (const char* unused_if_linear : {"kernel_type", "kernel_params", "support_vectors"})
    n.ignore(unused_if_linear);
  if (count > 0) x = kernel_values(n, x, matrix_attr(n, "support_vectors", count, x));
  Value score = times_rows(x, weights) + n.vector(x.dtype(), n.floats_attr("rho"));
  return post_transform(n, n.flag("one_class") ? where(0 < score, x.scalar(1.0), x.scalar(-1.0)) : score);
}

/// A classifier has a machine for each pair of classes.
class Pairs {
 public:
  Pairs(Node& n, int64_t classes) : n_(n), classes_(classes) {
    if (std::ssize(n.floats_attr("rho")) != classes * (classes - 1) / 2)
      throw n.error("rho must have an entry for each pair of its {} classes", classes);
    numbers_.resize(classes * classes);
    for (int64_t i = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j) {
        numbers_[i * classes + j] = numbers_[j * classes + i] = std::ssize(first_);
        first_.push_back(i);
        second_.push_back(j);
      }
    }
  }

  /// Positive where the first of a pair wins. A vector has a coefficient for each class but its own.
  Value margins(const Value& x, const Ints& vectors_per_class) const {
    int64_t most = std::ssize(n_.floats_attr("coefficients"));
    Ints owners;
    for (int64_t i = 0; i < std::ssize(vectors_per_class); ++i) {
      if (vectors_per_class[i] < 0 || vectors_per_class[i] > most - std::ssize(owners))
        throw n_.error("vectors_per_class counts more vectors than have coefficients");
      owners.insert(owners.end(), vectors_per_class[i], i);
    }
    Value owner = n_.vector(owners), first = n_.vector(first_), second = n_.vector(second_);
    Value given = matrix_attr(n_, "coefficients", classes_ - 1, x);
    auto from = [&](const Value& own, const Value& row) {
      return where(equal(owner, insert_axis(own, 1)), gather(given, row, 0), x.scalar(0.0));
    };
    Value kernels = kernel_values(n_, x, matrix_attr(n_, "support_vectors", std::ssize(owners), x));
    return times_rows(kernels, from(first, second - 1) + from(second, first)) +
           n_.vector(x.dtype(), n_.floats_attr("rho"));
  }

  /// From how likely the first of each pair is to win, how likely class i is to beat j, as [row, i, j].
  Value as_matrix(const Value& first_wins) const {
    Value spread = gather(first_wins, reshape(n_.vector(numbers_), {classes_, classes_}), 1);
    Value diagonals = ops::diagonal_numbers(n_.builder(), classes_, classes_);
    return where(0 < diagonals, spread, where(diagonals < 0, 1 - spread, spread.scalar(0.0)));
  }

 private:
  Node& n_;
  int64_t classes_;
  Ints first_, second_, numbers_;
};

/// Wu, Lin and Weng's second method of coupling. It stops early, where libsvm does, so as to give its
/// results.
Value couple(Node& n, const Value& wins) {
  constexpr int64_t most_rounds = 100;
  const Dim& classes = wins.dim(1);
  auto share = 1 / static_cast<double>(classes->value);
  Value losses = swap_axes(wins, 1, 2), own = reduce("add", losses * losses, {2});
  Value q = where(equal(ops::diagonal_numbers(n.builder(), classes, classes), 0), own, -wins * losses);
  auto gradient = [&](const Value& p) {
    Value qp = reduce("add", q * swap_axes(p, 1, 2), {2});
    return qp - reduce("add", p * qp, {1});
  };
  auto is_unsettled = [&](const Items& state) {
    return 0.005 * share <= reduce("max", abs(gradient(state[0].tensor())), {1});
  };
  auto round = [&](const Value&, const Items& start) {
    Value moves = is_unsettled(start);
    return write_counted_loop(n.scalar(classes), /*most_unrolled=*/4, start,
                              [&](const Value& t, const Items& state) {
                                const Value& p = state[0].tensor();
                                Value is_moved = moves & equal(ops::positions(n.builder(), classes, 1, 3), t);
                                Value step = where(is_moved, -gradient(p) / own, p.scalar(0.0));
                                return Items{(p + step) / (1 + reduce("add", step, {1}))};
                              });
  };
  Items last = write_counted_loop(
      n.scalar(most_rounds), 0, {broadcast(wins.scalar(share), own.shape())}, round, [&](const Items& state) {
        return reshape(0 < reduce("add", cast(DType::I64, is_unsettled(state)), {0}), {});
      });
  return drop_axes(last[0].tensor(), {2});
}

Items svm_classifier(Node& n) {
  Item labels = class_labels(n);
  int64_t classes = stored(labels).count()->value;
  Value x = feature_rows(n);
  Ints vectors_per_class = n.ints_attr("vectors_per_class", Ints());
  if (vectors_per_class.empty()) {
    for (const char* unused : {"kernel_type", "kernel_params", "support_vectors"}) n.ignore(unused);
    Value scores =
        times_rows(x, matrix_attr(n, "coefficients", classes, x)) + n.vector(x.dtype(), n.floats_attr("rho"));
    return {best_labels(labels, scores), post_transform(n, scores)};
  }
  Pairs pairs(n, classes);
  Value margins = pairs.margins(x, vectors_per_class);
  Value votes = drop_axes(reduce("add", pairs.as_matrix(cast(DType::F32, 0 < margins)), {2}), {2});
  auto platt = [&](const char* name) {
    return n.vector(x.dtype(), n.floats_attr(name, std::vector<double>()));
  };
  Value slopes = platt("prob_a"), offsets = platt("prob_b"), scores = margins;
  if (slopes.count() != 0) {
    scores =
        couple(n, pairs.as_matrix(minimum(maximum(sigmoid(-(margins * slopes + offsets)), 1e-7), 1 - 1e-7)));
  } else if (classes == 2) {
    scores = two_classes(margins, false);
  }
  return {best_labels(labels, votes), post_transform(n, scores)};
}

}  // namespace

Converters classifier_converters() {
  return {
      {"ai.onnx.ml.LinearClassifier", 1, linear_classifier},
      {"ai.onnx.ml.LinearRegressor", 1,
       [](Node& n) { return post_transform(n, linear_scores(n, n.count_attr("targets", 1))); }},
      {"ai.onnx.ml.SVMClassifier", 1, svm_classifier},
      {"ai.onnx.ml.SVMRegressor", 1, svm_regressor},
  };
}

}  // namespace ferrule::import::onnx
