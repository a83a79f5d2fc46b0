#pragma once

// What the classifiers and regressors of ai.onnx.ml share.

#include "import/onnx/node.h"

namespace ferrule::import::onnx {

/// The first input as [rows, features]. Integers become f32.
Value feature_rows(Node& n);

/// The list of class labels, which is in one of these attributes.
Item class_labels(Node& n, const char* integers = "classlabels_ints");
/// The label of each row's highest score.
Item best_labels(const Item& labels, const Value& scores);

/// Applies the function that `post_transform` names, by its place among those that there are.
Value post_transform(Node& n, const Value& scores, int64_t number);
/// The same where the attribute is a name. It gives f32.
Value post_transform(Node& n, const Value& scores);

/// The scores of two classes, from the second one's alone: a probability, or else a signed margin.
Value two_classes(const Value& second, bool is_probability);

}  // namespace ferrule::import::onnx
