#include "standalone/library.h"

#include "codegen/native.h"
#include "driver/pipeline.h"
#include "emit/interface.h"
#include "runtime/fault.h"
#include "runtime/flat_region.h"
#include "standalone/header.h"
#include "standalone/tables.h"

namespace ferrule::standalone {
namespace {

using namespace std::string_view_literals;

/// Code reaches its data by 32-bit offsets, and the weights lie between them.
constexpr size_t most_weight_bytes = size_t{1900} << 20;

std::string_view entry_for(const Target& target) {
  if (target.architecture == "aarch64") {
    return
#include "embedded/entry_aarch64.o.inc"
        ;
  }
  return
#include "embedded/entry_x86_64.o.inc"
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

  /// An object with the symbols that entry.c declares.
  std::string write(const Target& target) {
    const runtime::Region& region = program_.regions[0];
    runtime::FlatRegion flat(region);
    auto features = map(program_.features, [this](const std::string& feature) {
      return FeatureRow{text(feature),
                        text(fmt::format("the model was compiled for target {}, and this CPU lacks {}",
                                         quote(program_.target), feature))};
    });
    auto unmet = [this](const runtime::Guard& guard) {
      return text(Error(ErrorKind::Value, "{}", guard.message).at({"", guard.origin}).what());
    };
    LibraryRow library{std::ssize(region.symbols),
                       std::ssize(features),
                       list(constant_offsets_),
                       null_messages("input", program_.signature.inputs),
                       null_messages("output", program_.signature.outputs),
                       list(map(region.guards, unmet)),
                       status_messages(region.launches)};
    return codegen::compile_data({{"table_library", bytes_of<LibraryRow>({&library, 1})},
                                  {"table_region", bytes_of<RegionRow>({&flat.region, 1})},
                                  {"table_buffers", bytes_of<BufferRow>(flat.buffers)},
                                  {"table_launches", bytes_of<LaunchRow>(flat.launches)},
                                  {"table_results", bytes_of<ResultRow>(flat.results)},
                                  {"table_items", bytes_of<int64_t>(flat.items)},
                                  {"table_features", bytes_of<FeatureRow>(features)},
                                  {"table_registers", bytes_of<int64_t>(region.sizes)},
                                  {"table_notes", bytes_of<int64_t>(notes_)},
                                  {"table_text", text_},
                                  {"table_weights", weights_},
                                  {"table_kernels", "", program_.kernels}},
                                 target);
  }

 private:
  ItemList list(const Ints& numbers) {
    notes_.insert(notes_.end(), numbers.begin(), numbers.end());
    return {std::ssize(notes_) - std::ssize(numbers), std::ssize(numbers)};
  }

  int64_t text(const std::string& line) {
    int64_t offset = std::ssize(text_);
    text_.append(line).push_back('\0');
    return offset;
  }

  ItemList null_messages(const char* role, const std::vector<runtime::Port>& ports) {
    return list(map(ports, [&](const runtime::Port& port) {
      return text(fmt::format("{} {} is null", role, quote(port.name)));
    }));
  }

  ItemList status_messages(const std::vector<runtime::Launch>& launches) {
    Ints starts = map(launches, [this](const runtime::Launch& launch) {
      Ints statuses = iota(1, status_of(runtime::Fault::Last, std::ssize(launch.origins)) + 1);
      return list(map(statuses, [&](int64_t status) { return text(error_of(launch, status).what()); })).first;
    });
    return list(concat(starts, {std::ssize(notes_)}));
  }

  const runtime::Program& program_;
  Ints notes_, constant_offsets_;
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
      file_name, {{prefix + "_call", "entry_call"}, {prefix + "_output_shape", "entry_output_shape"}}};
  return {
      codegen::link_native({program.code.view, tables, entry_for(context.target)}, context.target, &exports),
      write_header(program, prefix)};
}

}  // namespace ferrule::standalone
