#include "import/onnx/scores.h"

#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/formulas.h"

namespace ferrule::import::onnx {

Value feature_rows(Node& n) {
  Value x = n.input(0);
  n.require_rank(x, 1, 2);
  return with_rank(x.dtype() == DType::F64 ? x : cast(DType::F32, x), 2);
}

Item class_labels(Node& n, const char* integers) {
  // Converters write an empty list for the kind that they do not use.
  bool are_words = !n.strings_attr("classlabels_strings", {}).empty();
  Ints numbers = n.ints_attr(integers, Ints());
  if (!are_words && numbers.empty()) throw n.error("it has no class labels");
  return are_words ? n.words_attr("classlabels_strings") : n.vector(numbers);
}

Item best_labels(const Item& labels, const Value& scores) {
  Value best = drop_axes(position_of("max", scores, 1), {1});
  return ElementType::of(labels).hold(call(ops::Take{0}, {stored(labels), best}));
}

Value post_transform(Node& n, const Value& scores, int64_t number) {
  enum : uint8_t { None, Softmax, Logistic, SoftmaxZero };
  if (number == None) return scores;
  if (number == Logistic) return sigmoid(scores);
  if (number != Softmax && number != SoftmaxZero)
    throw n.unsupported(fmt::format("post_transform {}", number));
  Value powers = exp(scores - reduce("max", scores, {1}));
  if (number == SoftmaxZero) powers = where(1e-7 < abs(scores), powers, scores * powers);
  return powers / reduce("add", powers, {1});
}

Value post_transform(Node& n, const Value& scores) {
  const std::vector<std::string> names = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"};
  int64_t number = std::ranges::find(names, n.choice("post_transform", names)) - names.begin();
  return cast(DType::F32, post_transform(n, scores, number));
}

Value two_classes(const Value& second, bool is_probability) {
  return concatenate({is_probability ? 1 - second : -second, second}, 1);
}

}  // namespace ferrule::import::onnx
