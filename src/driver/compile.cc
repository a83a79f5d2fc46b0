#include "driver/compile.h"

#include <cmath>
#include <ranges>

#include "driver/cache.h"
#include "driver/debug_executor.h"
#include "driver/int8/quantize.h"
#include "driver/open_executor.h"
#include "driver/pipeline.h"
#include "driver/specialising_executor.h"
#include "driver/tuning_log.h"
#include "emit/interface.h"
#include "runtime/format/artifact.h"
#include "runtime/machine.h"
#include "runtime/thread_pool.h"
#include "support/cpu.h"
#include "support/interrupt.h"

namespace ferrule::driver {
namespace {

using SharedExecutor = std::shared_ptr<runtime::Executor>;

emit::Context make_context(const CompileOptions& options, Target target) {
  auto terminal = std::make_shared<emit::TerminalProgress>();
  return {std::move(target),
          runtime::available_cores(),
          [terminal](std::string_view stage, size_t done, size_t total) {
            allow_interrupt();
            (*terminal)(stage, done, total);
          },
          {.winograd = options.winograd,
           .half = options.precision == "f16"    ? DType::F16
                   : options.precision == "bf16" ? DType::BF16
                                                 : DType::Unknown}};
}

/// A log that is asked for must exist. A model that is compiled when it is called may outlive it.
CompileOptions with_tuning_read(CompileOptions options) {
  if (!options.tuning.empty() && !options.tuning_text) options.tuning_text = read_file(options.tuning).view;
  return options;
}

ChoicesByKey tuned_choices(const CompileOptions& options, const Target& target) {
  if (!options.tuning.empty())
    return TuningLog(options.tuning, target, with_tuning_read(options).tuning_text).kept();
  try {
    return options.cache ? TuningLog(TuningLog::default_path(), target).kept() : ChoicesByKey();
  } catch (const Error&) {
    return {};  // Like the rest of the cache, it is only an economy.
  }
}

/// Sets the context's choices, and gives a text that stands for them.
std::string apply_tuning(emit::Context& context, const CompileOptions& options) {
  context.selection.choose = options.choose;
  if (options.choose) return "";
  ChoicesByKey kept = tuned_choices(options, context.target);
  if (kept.empty()) return "";
  context.selection.choose = [kept](const passes::Tunable& site) {
    return kept.contains(site.key) ? kept.at(site.key) : kernels::Choices();
  };
  return join(kept, "\n", [](const auto& entry) { return entry.first + describe(entry.second); });
}

void check_precision(const CompileOptions& options) {
  if (!contains(std::array{"", "int8", "f16", "bf16"}, options.precision))
    throw Error(ErrorKind::Value, "there is no precision {}", quote(options.precision))
        .hint("the precisions are int8, f16 and bf16");
  if (options.precision == "int8" && !options.calibration)
    throw Error(ErrorKind::Value, "int8 needs calibration samples")
        .hint("give some real inputs: a few dozen are enough");
  if (options.precision != "int8" && (options.calibration || options.tolerance))
    throw Error(ErrorKind::Value, "calibration and tolerance are only for the precision int8");
  if (options.tolerance && (*options.tolerance <= 0 || !std::isfinite(*options.tolerance)))
    throw Error(ErrorKind::Value, "the tolerance must be a positive number, not {}", *options.tolerance);
  if (!options.precision.empty() && options.executor == "debug")
    throw Error(ErrorKind::Value, "the debug executor runs a model in its own precision");
}

void check_options(const CompileOptions& options) {
  check_precision(options);
  runtime::resolve_threads(options.threads);
  targets_of(options);
  if (!contains(std::array{"auto", "graph", "vm", "debug"}, options.executor)) {
    throw Error(ErrorKind::Value, "there is no executor {}", quote(options.executor))
        .hint("the executors are auto, graph, vm and debug");
  }
  if (options.executor == "debug" && options.target != "cpu")
    throw Error(ErrorKind::Value, "the debug executor runs only on target cpu");
}

/// Null for what `graph` can do: operators, and taking tuples apart and putting them together.
const char* feature_of(const ir::Binding& binding) {
  switch (binding.value.kind()) {
    case ir::NodeKind::OpCall:
    case ir::NodeKind::Require:
    case ir::NodeKind::Tuple: return nullptr;
    case ir::NodeKind::Var: return binding.pattern.as<ir::TuplePattern>() != nullptr ? nullptr : "data types";
    case ir::NodeKind::Narrow:
      return binding.value.get<ir::Narrow>().type.as<ir::ShapeType>() != nullptr ? "sizes that depend on data"
                                                                                 : nullptr;
    case ir::NodeKind::Extern: return "registered functions";
    case ir::NodeKind::Array: return "arrays";
    case ir::NodeKind::Construct: return "data types";
    case ir::NodeKind::RefNew:
    case ir::NodeKind::RefRead:
    case ir::NodeKind::RefWrite: return "references";
    default: return "control flow";
  }
}

Form choose_form(const ir::Function& main, const std::string& executor) {
  if (std::optional<BeyondGraph> beyond = executor == "graph" ? beyond_graph(main) : std::nullopt) {
    throw Error(ErrorKind::Value, "the program has {}, which the graph executor cannot run", beyond->feature)
        .at(beyond->origin)
        .hint("use the executor vm, or auto");
  }
  return executor != "vm" && passes::is_dataflow(main) ? Form::Graph : Form::Bytecode;
}

import::Imported import_source(const import::Source& source, const CompileOptions& options) {
  check_options(options);
  import::ImportOptions chosen = options;
  chosen.may_branch = options.executor != "graph";
  return import_model(source, chosen, [&](const ir::Function& constants) {
    return evaluate_constants(constants, make_context(options, Target::named("cpu")));
  });
}

runtime::Program compile_program(ir::Module module, emit::Context context, const CompileOptions& options) {
  Form form = choose_form(module.main(), options.executor);
  std::string tuning = apply_tuning(context, options);
  std::optional<CacheEntry> cached;
  if (options.cache && std::getenv("FERRULE_DUMP") == nullptr) cached.emplace(module, form, context, tuning);
  if (std::optional<runtime::Program> earlier = cached ? cached->load() : std::nullopt)
    return std::move(*earlier);
  runtime::Program program = emit_program(optimize(std::move(module), form, context), form, context);
  if (cached) cached->store(program);
  return program;
}

bool runs_here(const Target& target) {
  bool is_for_tests = target.name.find('/') != std::string::npos;
  return !target.is_gpu() && !is_for_tests && target.architecture == host_architecture() &&
         std::ranges::all_of(target.features,
                             [](const std::string& name) { return contains(host_features(), name); });
}

/// The same normalised module, in int8 if that is asked for.
ir::Module with_precision(ir::Module module, const import::PortNotes& ports, const CompileOptions& options) {
  if (options.precision != "int8") return module;
  Target target = targets_of(options)[0];
  // Integers are exact, so any machine finds the same error.
  emit::Context here = make_context(options, runs_here(target) ? target : Target::named("cpu"));
  auto compile = [&](const ir::Module& tried) -> SharedExecutor {
    runtime::Program program = compile_program(passes::normalize(tried), here, {.cache = false});
    emit::annotate(program.signature, ports);
    return std::make_shared<runtime::Machine>(std::move(program), runtime::resolve_threads(options.threads));
  };
  auto evaluate = [&](const ir::Function& constants) { return evaluate_constants(constants, here); };
  int8::Quantized result =
      int8::quantize(module, {options.calibration, options.tolerance.value_or(int8::default_tolerance),
                              target, compile, runs_here(target), evaluate, here.progress});
  here = {};  // That clears the line of progress.
  if (options.report) options.report(result.report);
  return std::move(result.module);
}

SharedExecutor compile_closed(ir::TypeChecker& types, const std::string& entry,
                              const import::PortNotes& ports, const CompileOptions& options) {
  bool is_debug = options.executor == "debug";
  ir::Module module = passes::normalize(types, entry, is_debug ? ir::Layers::Expanded : ir::Layers::Whole);
  types = ir::TypeChecker({});  // It holds every weight, and passes free those that they replace.
  module = with_precision(std::move(module), ports, options);
  std::vector<Target> targets = targets_of(options);
  if (is_debug) return make_debug_executor(module, ports, make_context(options, targets[0]));

  auto compile_for = [&](const Target& target, ir::Module own) {
    runtime::Program program = compile_program(std::move(own), make_context(options, target), options);
    emit::annotate(program.signature, ports);
    return program;
  };
  auto others =
      map(std::span(targets).subspan(1), [&](const Target& target) { return compile_for(target, module); });
  runtime::Program program = compile_for(targets[0], std::move(module));
  program.alternatives = std::move(others);
  return std::make_shared<runtime::Machine>(std::move(program), runtime::resolve_threads(options.threads));
}

}  // namespace

std::vector<Target> targets_of(const CompileOptions& options) {
  std::vector<Target> targets;
  for (auto word : std::views::split(options.target, ',')) {
    std::string name(word.begin(), word.end());
    std::erase(name, ' ');
    if (std::ranges::find(targets, name, &Target::name) == targets.end())
      targets.push_back(Target::named(name));
  }
  if (targets.empty()) Target::named("");
  if (targets.size() > 1 && std::ranges::any_of(targets, &Target::is_gpu))
    throw Error(ErrorKind::Value, "a list of targets holds only CPUs, and {} has a GPU",
                quote(options.target));
  return targets;
}

SharedExecutor compile(import::Source source, const CompileOptions& options) {
  InterruptibleScope scope;
  import::Imported program = import_source(source, options);
  for (const auto& [key, value] : options.metadata) program.ports.metadata[key] = value;
  std::string device = targets_of(options)[0].device;
  if (program.dependence) {
    if (options.precision == "int8")
      throw not_one_program(*program.dependence).within("int8 needs one program");
    source.external_data = program.external_data;
    return make_specialising_executor(
        program, options.specialisation, device,
        [source, options = with_tuning_read(options)](import::Specialisation specialisation) {
          CompileOptions specialised = options;
          specialised.specialisation = std::move(specialisation);
          return compile(source, specialised);
        });
  }
  source = {};  // It may hold weights.
  ir::TypeChecker types(std::move(program.module));
  types.check_all();
  const ir::Definition& entry = types.definition(program.entry);
  if (!is_open_entry(entry)) return compile_closed(types, program.entry, program.ports, options);
  if (options.precision == "int8")
    throw Error(ErrorKind::Value, "int8 needs one program, and the entry point is generic")
        .hint("give its parameters their dtypes and ranks");
  return make_open_executor({types.module(), program.entry, {.metadata = program.ports.metadata}}, entry,
                            device, [options = with_tuning_read(options)](const import::Imported& closed) {
                              InterruptibleScope scope;
                              ir::TypeChecker closed_types(closed.module);
                              return compile_closed(closed_types, closed.entry, {}, options);
                            });
}

void save(const runtime::Executor& model, const std::filesystem::path& path) {
  runtime::save_program(model.program(), path);
}

std::optional<BeyondGraph> beyond_graph(const ir::Function& main) {
  for (const ir::Binding& binding : main.bindings()) {
    if (const char* feature = feature_of(binding)) return BeyondGraph{feature, binding.value.origin()};
  }
  return std::nullopt;
}

NormalizedSource import_normalized(const import::Source& source, const CompileOptions& options) {
  import::Imported program = import_source(source, options);
  if (program.dependence) throw not_one_program(*program.dependence);
  ir::TypeChecker types(std::move(program.module));
  return {with_precision(passes::normalize(types, program.entry), program.ports, options), program.ports};
}

emit::Context context_of(const CompileOptions& options) {
  emit::Context context = make_context(options, targets_of(options)[0]);
  apply_tuning(context, options);
  return context;
}

ir::Module lower(const import::Source& source, const CompileOptions& options, Stage stage) {
  ir::Module module = import_normalized(source, options).module;
  if (stage == Stage::Imported) return module;
  Form form = choose_form(module.main(), options.executor);
  return optimize(std::move(module), form, context_of(options));
}

}  // namespace ferrule::driver
