#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "runtime/executor.h"
#include "runtime/library.h"

namespace ferrule::runtime {

/// Runs a Program's launches in order, in one arena. A run allocates only its outputs, once the arena has
/// grown to fit the input shapes.
class GraphExecutor final : public Executor {
 public:
  /// A program for another CPU can be held, inspected and saved; running it is an error.
  GraphExecutor(Program program, int threads);
  GraphExecutor(const GraphExecutor&) = delete;
  GraphExecutor& operator=(const GraphExecutor&) = delete;
  ~GraphExecutor() override;

  const Signature& signature() const override { return program_.signature; }
  const Program* program() const override { return &program_; }

  /// Throws, naming what this CPU lacks, unless it can run the program.
  void require_runnable() const;

 private:
  struct Frame;

  std::vector<Tensor> execute(std::span<const Tensor> inputs, const RunOptions& options) const override;
  std::unique_ptr<Frame> take_frame() const;
  void keep_frame(std::unique_ptr<Frame> frame) const;
  void plan(Frame& frame) const;
  std::vector<Tensor> place_outputs(const Frame& frame, std::span<const Tensor> inputs,
                                    const RunOptions& options) const;
  bool can_reuse(int64_t input, size_t output) const;
  void launch_all(Frame& frame, std::vector<double>* seconds) const;

  Program program_;
  int threads_;
  std::optional<Library> library_;
  KernelFunction compute_sizes_ = nullptr;
  std::vector<KernelFunction> kernels_;
  /// Frames of finished runs. Taken and returned without a lock, so that a fork cannot catch one held.
  mutable std::array<std::atomic<Frame*>, 32> idle_frames_{};
};

}  // namespace ferrule::runtime
