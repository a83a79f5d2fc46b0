#include "driver/int8/samples.h"

#include <cmath>

#include "support/error.h"

namespace ferrule::driver::int8 {
namespace {

bool holds_nan(const runtime::Value& value) {
  if (!value.is_tensor()) return false;
  runtime::Tensor tensor = to_tensor(value);
  for (int64_t i = 0, count = is_float(tensor.dtype) ? tensor.count() : 0; i < count; ++i) {
    if (std::isnan(read_float(tensor.dtype, tensor.element(i)))) return true;
  }
  return false;
}

class Recorder final : public runtime::Executor {
 public:
  explicit Recorder(SharedExecutor model) : model_(std::move(model)) {}

  const runtime::Signature& signature() const override { return model_->signature(); }
  const runtime::Program& program() const override { return model_->program(); }
  std::vector<Sample> take() const { return std::move(samples_); }

 private:
  runtime::Value execute(std::span<runtime::Value> inputs,
                         const runtime::RunOptions& /*options*/) const override {
    Sample sample(inputs.begin(), inputs.end());
    runtime::Value result = run_sample(*model_, sample);
    for (size_t i = 0; i < sample.size(); ++i) {
      if (holds_nan(sample[i]))
        throw Error(ErrorKind::Value, "input {} holds a NaN", quote(signature().inputs[i].name));
    }
    samples_.push_back(std::move(sample));
    return result;
  }

  SharedExecutor model_;
  mutable std::vector<Sample> samples_;
};

}  // namespace

std::vector<Sample> collect_samples(const Calibration& calibration, const SharedExecutor& model) {
  auto recorder = std::make_shared<Recorder>(model);
  calibration(recorder);
  std::vector<Sample> samples = recorder->take();
  if (samples.empty())
    throw Error(ErrorKind::Value, "there are no calibration samples")
        .hint("give some real inputs: a few dozen are enough");
  return samples;
}

}  // namespace ferrule::driver::int8
