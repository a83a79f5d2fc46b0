#include "import/gather.h"
#include "import/onnx/converters.h"
#include "ops/core/indexing.h"
#include "ops/formulas.h"

namespace ferrule::import::onnx {
namespace {

Value likelihood_loss(Node& n, const Value& log_probabilities) {
  n.require_rank(log_probabilities, 2);
  Value target = cast(DType::I64, n.input(1)), zero = log_probabilities.scalar(0.0);
  Value is_ignored = n.has_attr("ignore_index") ? equal(target, n.scalar(n.int_attr("ignore_index")))
                                                : n.scalar(arith::boolean(false));
  target = where(is_ignored, n.scalar(0), target);
  Value picked = drop_axes(call(ops::TakeAlong{1}, {log_probabilities, insert_axis(strict(target), 1)}), {1});
  Value weights = n.has_input(2) ? gather(n.input(2), target, 0) : broadcast(zero + 1, target.shape());
  auto total = [&](const Value& x) {
    return reshape(reduce("add", where(is_ignored, zero, x), iota(0, x.rank())), {});
  };
  Value losses = -picked * weights;
  std::string reduction = n.choice("reduction", {"mean", "sum", "none"});
  return reduction == "none"  ? where(is_ignored, zero, losses)
         : reduction == "sum" ? total(losses)
                              : total(losses) / total(weights);
}

Items cross_entropy(Node& n) {
  n.require_rank(n.input(0), 2);
  Value log_probabilities = log_softmax(n.input(0), 1);
  return {likelihood_loss(n, log_probabilities), log_probabilities};
}

}  // namespace

Converters loss_converters() {
  return {
      {"NegativeLogLikelihoodLoss", 12, [](Node& n) { return likelihood_loss(n, n.input(0)); }},
      {"SoftmaxCrossEntropyLoss", 12, cross_entropy},
  };
}

}  // namespace ferrule::import::onnx
