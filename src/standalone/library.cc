#include "standalone/library.h"

#include "codegen/native.h"
#include "driver/pipeline.h"
#include "emit/interface.h"
#include "runtime/fault.h"
#include "standalone/header.h"
#include "standalone/tables.h"
#include "support/tasks.h"

namespace ferrule::standalone {
namespace {

using namespace std::string_view_literals;
using runtime::Place;

static_assert(InOutput == static_cast<int>(Place::Output) && InArena == static_cast<int>(Place::Arena));

/// Code reaches its data by 32-bit offsets, and the weights lie between them.
constexpr size_t most_weight_bytes = size_t{1900} << 20;

std::string_view runner_for(const Target& target) {
  if (target.architecture == "aarch64") {
    return
#include "embedded/runner_aarch64.o.inc"
        ;
  }
  return
#include "embedded/runner_x86_64.o.inc"
      ;
}

template <class Row>
std::string_view bytes_of(std::span<const Row> rows) {
  return {reinterpret_cast<const char*>(rows.data()), rows.size_bytes()};
}

class TableWriter {
 public:
  explicit TableWriter(const runtime::Program& program) : program_(program) {
    for (const Bytes& constant : program.constants) {
      constant_offsets_.push_back(round_up(std::ssize(weights_), runtime::buffer_alignment));
      weights_.resize(constant_offsets_.back());
      weights_ += constant.view;
    }
  }

  /// An object with the symbols that runner.c declares.
  std::string write(const Target& target) {
    const runtime::Region& region = program_.regions[0];
    auto buffers = map(region.buffers, [this](const runtime::Buffer& buffer) { return row_of(buffer); });
    auto launches = map(region.launches, [this](const runtime::Launch& launch) { return row_of(launch); });
    auto guards = map(region.guards, [this](const runtime::Guard& guard) {
      return GuardRow{guard.holds, message(Error(ErrorKind::Value, "{}", guard.message), {"", guard.origin})};
    });
    auto results = map(iota(0, std::ssize(region.results)), [&](int64_t i) {
      return ResultRow{region.results[i].buffer, list(region.results[i].shape),
                       text(fmt::format("output {} is null", quote(program_.signature.outputs[i].name)))};
    });
    auto features = map(program_.features, [this](const std::string& feature) {
      return FeatureRow{text(feature),
                        text(fmt::format("the model was compiled for target {}, and this CPU lacks {}",
                                         quote(program_.target), feature))};
    });
    ItemList size_kernels = list(region.size_kernels);
    RegionRow counts{
        std::ssize(region.symbols), std::ssize(region.sizes), region.arena_slots, std::ssize(items_),
        std::ssize(buffers),        std::ssize(launches),     std::ssize(guards), std::ssize(results),
        std::ssize(features),       tasks_per_thread,         size_kernels};
    return codegen::compile_data({{"table_region", bytes_of<RegionRow>({&counts, 1})},
                                  {"table_buffers", bytes_of<BufferRow>(buffers)},
                                  {"table_launches", bytes_of<LaunchRow>(launches)},
                                  {"table_guards", bytes_of<GuardRow>(guards)},
                                  {"table_results", bytes_of<ResultRow>(results)},
                                  {"table_features", bytes_of<FeatureRow>(features)},
                                  {"table_registers", bytes_of<int64_t>(region.sizes)},
                                  {"table_items", bytes_of<int64_t>(items_)},
                                  {"table_text", text_},
                                  {"table_weights", weights_},
                                  {"table_kernels", "", program_.kernels}},
                                 target);
  }

 private:
  template <class Numbers>
  ItemList list(const Numbers& numbers) {
    items_.insert(items_.end(), numbers.begin(), numbers.end());
    return {std::ssize(items_) - std::ssize(numbers), std::ssize(numbers)};
  }

  int64_t text(const std::string& line) {
    int64_t offset = std::ssize(text_);
    text_.append(line).push_back('\0');
    return offset;
  }

  int64_t message(Error error, const Origin& origin) { return text(error.at(origin).what()); }

  BufferRow row_of(const runtime::Buffer& buffer) {
    BufferRow row{static_cast<int64_t>(buffer.place), buffer.index, byte_size(buffer.dtype),
                  list(buffer.shape)};
    if (buffer.place == Place::Constant) row.index = constant_offsets_[buffer.index];
    if (buffer.place == Place::Input)
      row.if_null =
          text(fmt::format("input {} is null", quote(program_.signature.inputs[buffer.index].name)));
    return row;
  }

  LaunchRow row_of(const runtime::Launch& launch) {
    Ints messages = map(iota(1, status_of(runtime::Fault::Last, std::ssize(launch.origins)) + 1),
                        [&](int64_t status) { return text(error_of(launch, status).what()); });
    return {launch.kernel,        launch.max_tasks,   launch.scratch_bytes,
            list(launch.buffers), list(launch.sizes), list(messages)};
  }

  const runtime::Program& program_;
  Ints items_, constant_offsets_;
  std::string text_, weights_;
};

}  // namespace

Library compile_library(const import::Source& source, const driver::CompileOptions& options,
                        const std::filesystem::path& file_name) {
  std::vector<Target> targets = driver::targets_of(options);
  if (targets.size() > 1 || targets[0].is_gpu())
    throw Error(ErrorKind::Value, "a shared library is for one CPU, and not for {}", quote(options.target));
  if (options.executor != "auto" && options.executor != "graph")
    throw Error(ErrorKind::Value, "a shared library cannot use the executor {}", quote(options.executor));

  auto [module, ports] = driver::import_normalized(source, options);
  if (!passes::is_dataflow(module.main())) {
    auto [feature, origin] = driver::beyond_graph(module.main())
                                 .value_or(driver::BeyondGraph{
                                     "inputs or outputs that are not tensors of a known dtype and rank"});
    throw Error(ErrorKind::Unsupported, "{} has {}, which a shared library cannot hold", source.name(),
                feature)
        .at(origin)
        .hint("compile it to a .frl file, and run that through the C interface");
  }
  emit::Context context = driver::context_of(options);
  context.links = false;
  context.selection.prepares_at_load = false;
  runtime::Program program =
      emit_program(optimize(std::move(module), driver::Form::Graph, context), driver::Form::Graph, context);
  emit::annotate(program.signature, ports);
  if (program.weight_bytes() > most_weight_bytes) {
    throw Error(ErrorKind::Unsupported, "a shared library holds at most {} of weights, and {} has {}",
                format_bytes(most_weight_bytes), source.name(),
                format_bytes(static_cast<double>(program.weight_bytes())))
        .hint("a .frl file has no such limit");
  }

  std::string prefix = function_prefix(file_name), tables = TableWriter(program).write(context.target);
  program.constants.clear();
  codegen::Exports exports{
      file_name, {{prefix + "_call", "runner_call"}, {prefix + "_output_shape", "runner_output_shape"}}};
  return {
      codegen::link_native({program.code.view, tables, runner_for(context.target)}, context.target, &exports),
      write_header(program, prefix)};
}

}  // namespace ferrule::standalone
