#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "runtime/constructors.h"
#include "runtime/executor.h"
#include "runtime/format/artifact.h"
#include "runtime/registry.h"
#include "runtime/workspace.h"

namespace ferrule::runtime {

/// A Program, loaded. It is the `graph` executor if the program is a single region (graph.cc), and the `vm`
/// executor if it has bytecode (interpreter.cc).
class Machine final : public Executor {
 public:
  /// Of the program's variants, the one that uses most of this CPU runs. A program for another CPU, or a GPU
  /// that is not here, can be held, inspected and saved; running it is an error.
  Machine(Program program, int threads);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine() override;

  const Signature& signature() const override { return program_.signature; }
  const Program& program() const override { return whole_; }
  std::string device() const override { return program_.device; }

  /// Throws, naming what this machine lacks, unless it can run the program.
  void require_runnable() const;

 private:
  class Interpreter;

  /// A call in progress: where its registers start, and the instruction that it has reached.
  struct Frame {
    const Routine* routine;
    const Instruction* at;
    size_t base;
  };

  /// The memory of one run. It is kept for the next, which then need not allocate.
  struct State {
    Workspace workspace;
    Ints symbols;
    std::vector<void*> addresses;
    std::vector<Value> registers, arguments;
    std::vector<Frame> frames;
  };
  struct Recycle {
    const Machine* machine;
    void operator()(State* state) const;
  };
  using Lease = std::unique_ptr<State, Recycle>;

  Value execute(std::span<Value> inputs, const RunOptions& options) const override;
  void prepare_weights();
  Lease lease_state() const;
  /// Null for a CPU. The device is opened when first needed, so compiling needs none.
  const DeviceProgram* on_device() const;
  Value run_graph(State& state, std::span<Value> inputs, const RunOptions& options) const;
  Value run_routine(State& state, int32_t routine, const Value& closure, std::span<Value> args) const;

  Program whole_;
  const Program& program_;  ///< The variant that runs.
  int threads_;
  std::optional<Library> library_;
  std::vector<KernelFunction> kernels_;
  std::shared_ptr<void> prepared_memory_;
  std::vector<void*> prepared_;  ///< The results of the preparation.
  mutable std::atomic<DeviceProgram*> on_device_ = nullptr;
  std::vector<Value> literals_;
  Constructors constructors_;
  std::vector<RegistryEntry> externs_;
  /// Taken and returned without a lock, so that a fork cannot catch one held.
  mutable std::array<std::atomic<State*>, 32> idle_states_{};
};

/// The variant with the most features among those that this CPU can run. Null if there is none.
const Program* best_variant(const Program& program);

/// Reads an artifact, which messages call `name`. Throws unless this machine can run it.
std::shared_ptr<Machine> load_model(const InputFile& artifact, const std::string& name,
                                    const LoadOptions& options);

inline std::shared_ptr<Machine> load_model(const std::filesystem::path& path, const LoadOptions& options) {
  return load_model(InputFile(path), quote(path.native()), options);
}

}  // namespace ferrule::runtime
