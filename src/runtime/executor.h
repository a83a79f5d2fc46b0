#pragma once

#include <span>
#include <vector>

#include "runtime/program.h"

namespace ferrule::runtime {

struct RunOptions {
  /// Empty, or for each output the tensor to fill.
  std::span<const Tensor> out;
  /// Inputs whose memory the run may overwrite and hand back as an output.
  std::span<const int64_t> donated;
  /// If set, receives the seconds that each launch took.
  std::vector<double>* launch_seconds = nullptr;
};

/// A model that is ready to run. It is immutable, so any number of threads may run it at once.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  virtual const Signature& signature() const = 0;
  /// What `save_program` takes; null for an executor that interprets.
  virtual const Program* program() const = 0;

  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunOptions& options = {}) const;

 protected:
  /// `options.out` is empty, or has one tensor for each output, none overlapping another or an input.
  virtual std::vector<Tensor> execute(std::span<const Tensor> inputs, const RunOptions& options) const = 0;
};

/// What a kernel means by a status other than 0.
Error index_error();

bool overlap(const Tensor& a, const Tensor& b);

}  // namespace ferrule::runtime
