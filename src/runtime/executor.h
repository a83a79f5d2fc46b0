#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/timeline.h"

namespace ferrule::runtime {

struct RunOptions {
  /// Empty, or for each output the tensor to fill.
  std::span<const Tensor> out;
  /// Inputs whose memory the run may overwrite and hand back as an output.
  std::span<const int64_t> donated;
  /// If set, each launch is added to it.
  Timeline* timeline = nullptr;
  /// Whether the caller will use a GPU's results there. If not, they come back as a part of the run.
  bool stays_on_device = false;
};

/// A model that is ready to run. It is immutable, so any number of threads may run it at once. The closures
/// that it returns keep it alive, so it must be owned by a `shared_ptr`.
class Executor : public std::enable_shared_from_this<Executor> {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  virtual const Signature& signature() const = 0;
  /// What `save_program` takes. An executor that has none throws, saying why.
  virtual const Program& program() const = 0;
  /// `cuda` or `vulkan`, and empty for a CPU.
  virtual std::string device() const { return {}; }

  /// May move from `inputs`. `Signature::outputs_of` takes the result apart.
  Value run(std::span<Value> inputs, const RunOptions& options = {}) const;

  /// How often the model that this thread is running has drawn random numbers with `seed` before.
  static uint64_t count_draw(int64_t seed);

 protected:
  /// `options.out` is empty, or has one tensor for each output, none overlapping another or an input. It is
  /// only an offer: `run` copies any output that was computed elsewhere.
  virtual Value execute(std::span<Value> inputs, const RunOptions& options) const = 0;

 private:
  mutable std::map<int64_t, uint64_t> draws_;
};

/// An input that has no dtype is left out.
std::vector<Value> as_arguments(const std::vector<Tensor>& inputs);
Value run_on(const Executor& model, const std::vector<Tensor>& inputs, const RunOptions& options = {});

bool overlap(const Value& a, const Value& b);
/// Whether `array` overlaps `value`, or any tensor within it.
bool overlaps_part(const Value& array, const Value& value);

}  // namespace ferrule::runtime
