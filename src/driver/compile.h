#pragma once

#include "driver/int8/samples.h"
#include "emit/context.h"
#include "import/source.h"
#include "passes/passes.h"
#include "runtime/executor.h"

namespace ferrule::driver {

struct CompileOptions : import::ImportOptions {
  std::string target = "cpu";     ///< Or several CPUs, with commas.
  std::string executor = "auto";  ///< Or `graph`, `vm` or `debug`.
  int64_t threads = 0;            ///< For running; 0 is every core that this process may use.
  bool cache = true;
  bool winograd = true;
  std::string precision;  ///< Empty for the source's own, or `int8`, `f16` or `bf16`.
  int8::Calibration calibration;
  std::optional<double> tolerance;  ///< The relative L2 error that int8 may give an output.
  /// It is told how int8 went.
  std::function<void(const std::string&)> report;
  std::map<std::string, std::string> metadata;  ///< It adds to the source's own.
  /// A tuning log. If there is none, and `cache` is set, the one in the cache folder serves.
  std::filesystem::path tuning;
  /// What that log held, once it has been read for good.
  std::optional<std::string> tuning_text;
  /// If set, it stands in for any log.
  std::function<kernels::Choices(const passes::Tunable&)> choose;
};

/// At least one.
std::vector<Target> targets_of(const CompileOptions& options);
/// For the first target.
emit::Context context_of(const CompileOptions& options);

/// A long compile shows its progress if standard error is a terminal, and can be interrupted.
std::shared_ptr<runtime::Executor> compile(import::Source source, const CompileOptions& options);

void save(const runtime::Executor& model, const std::filesystem::path& path);

/// Something in a program that the graph executor cannot run, and where it is.
struct BeyondGraph {
  const char* feature;
  Origin origin;
};

/// For a normalised function.
std::optional<BeyondGraph> beyond_graph(const ir::Function& main);

struct NormalizedSource {
  ir::Module module;
  import::PortNotes ports;
};

/// Imports the source and checks its types. It must be one program, whatever its inputs hold.
NormalizedSource import_normalized(const import::Source& source, const CompileOptions& options);

enum class Stage : uint8_t { Imported, Optimized };

/// The normalised module, or what the passes make of it.
ir::Module lower(const import::Source& source, const CompileOptions& options, Stage stage);

}  // namespace ferrule::driver
