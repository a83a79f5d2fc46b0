#include "driver/compile.h"

#include "driver/cache.h"
#include "driver/debug_executor.h"
#include "driver/emit_program.h"
#include "driver/pipeline.h"
#include "passes/passes.h"
#include "runtime/artifact.h"
#include "runtime/graph_executor.h"
#include "runtime/thread_pool.h"

namespace ferrule::driver {
namespace {

Context make_context(const CompileOptions& options) {
  auto terminal = std::make_shared<TerminalProgress>();
  return {Target::named(options.target), runtime::available_cores(),
          [terminal, &options](std::string_view stage, size_t done, size_t total) {
            if (options.poll) options.poll();
            (*terminal)(stage, done, total);
          },
          options.winograd};
}

ir::Function read_main(const import::Source& source, const CompileOptions& options) {
  return passes::normalize(import_model(source, options));
}

void check_executor(const CompileOptions& options) {
  if (options.executor != "auto" && options.executor != "graph" && options.executor != "debug") {
    throw Error(options.executor == "vm" ? ErrorKind::Unsupported : ErrorKind::Value,
                "there is no executor {}", quote(options.executor))
        .hint("the executors are auto, graph and debug");
  }
  if (options.executor == "debug" && options.target != "cpu")
    throw Error(ErrorKind::Value, "the debug executor runs only on target cpu");
}

}  // namespace

std::unique_ptr<runtime::Executor> compile(const import::Source& source, const CompileOptions& options) {
  int threads = runtime::resolve_threads(options.threads);
  Context context = make_context(options);
  check_executor(options);
  ir::Function function = read_main(source, options);
  if (options.executor == "debug") return make_debug_executor(function, context);

  std::optional<CacheEntry> entry;
  if (options.cache && std::getenv("FERRULE_DUMP") == nullptr) entry.emplace(function, context);
  std::optional<runtime::Program> program = entry ? entry->load() : std::nullopt;
  if (!program) {
    function = optimize(std::move(function), context);
    program = emit_program(function, context);
    if (entry) entry->store(*program);
  }
  return std::make_unique<runtime::GraphExecutor>(std::move(*program), threads);
}

std::unique_ptr<runtime::Executor> load(const std::filesystem::path& path, int64_t threads,
                                        bool verify_weights) {
  auto model = std::make_unique<runtime::GraphExecutor>(runtime::load_program(path, verify_weights),
                                                        runtime::resolve_threads(threads));
  try {
    model->require_runnable();
  } catch (Error& error) {
    throw error.at({quote(path.native()), ""});
  }
  return model;
}

void save(const runtime::Executor& model, const std::filesystem::path& path) {
  if (model.program() == nullptr)
    throw Error(ErrorKind::Value, "a model on the debug executor cannot be saved")
        .hint("compile it with executor graph");
  runtime::save_program(*model.program(), path);
}

std::string show_ir(const import::Source& source, const CompileOptions& options, Stage stage,
                    ir::Weights weights) {
  ir::Function function = read_main(source, options);
  if (stage == Stage::Optimized) function = optimize(std::move(function), make_context(options));
  return to_text(as_module(std::move(function)), weights);
}

}  // namespace ferrule::driver
