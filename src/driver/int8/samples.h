#pragma once

#include <functional>

#include "runtime/executor.h"

namespace ferrule::driver::int8 {

using SharedExecutor = std::shared_ptr<runtime::Executor>;

/// The arguments of one run.
using Sample = std::vector<runtime::Value>;

/// Runs a model once on each sample, in whatever form its caller has them.
using Calibration = std::function<void(SharedExecutor model)>;

/// What `calibration` gives to `model`. Throws if that is nothing, or holds a NaN.
std::vector<Sample> collect_samples(const Calibration& calibration, const SharedExecutor& model);

inline runtime::Value run_sample(const runtime::Executor& model, Sample sample) { return model.run(sample); }

}  // namespace ferrule::driver::int8
