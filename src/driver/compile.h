#pragma once

#include "driver/progress.h"
#include "import/source.h"
#include "passes/passes.h"
#include "runtime/executor.h"

namespace ferrule::driver {

struct CompileOptions : import::ImportOptions {
  std::string target = "cpu";
  std::string executor = "auto";  ///< Or `graph`, `vm` or `debug`.
  int64_t threads = 0;            ///< For running; 0 is every core that this process may use.
  bool cache = true;
  bool winograd = true;
  /// Called often, on the compiling thread. It may throw to cancel.
  std::function<void()> poll;
  /// A tuning log. If there is none, and `cache` is set, the one in the cache folder serves.
  std::filesystem::path tuning;
  /// If set, it stands in for any log.
  std::function<kernels::Choices(const passes::Tunable&)> choose;
};

/// A long compile shows its progress if standard error is a terminal.
std::shared_ptr<runtime::Executor> compile(const import::Source& source, const CompileOptions& options);

/// Throws unless this machine can run the artifact.
std::shared_ptr<runtime::Executor> load(const std::filesystem::path& path, int64_t threads,
                                        bool verify_weights);

void save(const runtime::Executor& model, const std::filesystem::path& path);

/// An input that has no dtype is left out.
runtime::Value run_on(const runtime::Executor& model, const std::vector<runtime::Tensor>& inputs,
                      const runtime::RunOptions& options = {});

enum class Stage : uint8_t { Imported, Optimized };

/// The normalised module, or what the passes make of it.
ir::Module lower(const import::Source& source, const CompileOptions& options, Stage stage);

}  // namespace ferrule::driver
