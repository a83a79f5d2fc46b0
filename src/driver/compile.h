#pragma once

#include "driver/progress.h"
#include "import/source.h"
#include "ir/text.h"
#include "runtime/executor.h"

namespace ferrule::driver {

struct CompileOptions : import::ImportOptions {
  std::string target = "cpu";
  std::string executor = "auto";  ///< Or `graph` or `debug`.
  int64_t threads = 0;            ///< For running; 0 is every core that this process may use.
  bool cache = true;
  bool winograd = true;
  /// Called often, on the compiling thread. It may throw to cancel.
  std::function<void()> poll;
};

/// A long compile shows its progress if standard error is a terminal.
std::unique_ptr<runtime::Executor> compile(const import::Source& source, const CompileOptions& options);

/// Throws unless this CPU can run the artifact.
std::unique_ptr<runtime::Executor> load(const std::filesystem::path& path, int64_t threads,
                                        bool verify_weights);

void save(const runtime::Executor& model, const std::filesystem::path& path);

enum class Stage : uint8_t { Imported, Optimized };

/// The model in the text form.
std::string show_ir(const import::Source& source, const CompileOptions& options, Stage stage,
                    ir::Weights weights);

}  // namespace ferrule::driver
