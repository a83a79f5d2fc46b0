#include "runtime/machine.h"

#include "runtime/thread_pool.h"
#include "support/cpu.h"

namespace ferrule::runtime {
namespace {

std::vector<std::string> missing_features(const Program& program) {
  if (program.architecture != host_architecture()) return {program.architecture};
  std::vector<std::string> missing = program.features;
  std::erase_if(missing, [](const std::string& feature) { return contains(host_features(), feature); });
  return missing;
}

/// A scalar goes into the value itself, where using it touches no shared count.
Value load_literal(const Literal& literal, const Bytes& bytes) {
  if (!literal.shape.empty())
    return to_value(Tensor::view(literal.dtype, literal.shape, bytes.view, bytes.owner));
  Value scalar = Value::tensor(literal.dtype, {});
  bytes.view.copy(static_cast<char*>(scalar.data()), byte_size(literal.dtype));
  return scalar;
}

}  // namespace

const Program* best_variant(const Program& program) {
  const Program* best = nullptr;
  for (const Program* variant : program.variants()) {
    bool is_better = best == nullptr || variant->features.size() > best->features.size();
    if (is_better && missing_features(*variant).empty()) best = variant;
  }
  return best;
}

std::shared_ptr<Machine> load_model(const InputFile& artifact, const std::string& name,
                                    const LoadOptions& options) {
  auto model =
      std::make_shared<Machine>(read_program(artifact, name, options), resolve_threads(options.threads));
  try {
    model->require_runnable();
  } catch (Error& error) {
    throw error.at({name, ""});
  }
  return model;
}

Machine::Machine(Program program, int threads)
    : whole_(std::move(program)),
      program_(best_variant(whole_) != nullptr ? *best_variant(whole_) : whole_),
      threads_(resolve_threads(threads)),
      constructors_(program_.bytecode.constructors) {
  if (!missing_features(program_).empty()) return;
  const Library& library = library_.emplace(program_.code.view);
  kernels_ = map(program_.kernels, [&](const std::string& symbol) { return library.kernel(symbol); });
  literals_ = map(program_.bytecode.literals, [&](const Literal& literal) {
    return load_literal(literal, program_.constants[literal.constant]);
  });
  externs_ = map(program_.bytecode.externs, [](const std::string& name) { return RegistryEntry(name); });
  if (program_.preparation >= 0) prepare_weights();
}

void Machine::prepare_weights() {
  Workspace workspace(program_, kernels_, {}, threads_, nullptr);
  workspace.enter(program_.preparation, {});
  Ints offsets = {0};
  for (size_t i = 0; i < program_.regions[program_.preparation].results.size(); ++i) {
    int64_t bytes = dense_bytes(workspace.result_dtype(i), workspace.result_shape(i)).value_or(0);
    offsets.push_back(offsets.back() + round_up(bytes, buffer_alignment));
  }
  prepared_memory_ = allocate(offsets.back());
  offsets.pop_back();
  prepared_ = map(
      offsets, [&](int64_t offset) -> void* { return static_cast<char*>(prepared_memory_.get()) + offset; });
  workspace.run({}, prepared_);
}

Machine::~Machine() {
  for (auto& state : idle_states_) delete state.load();
  delete on_device_.load();
}

void Machine::require_runnable() const {
  if (!library_) {
    auto lack = [](const Program* variant) {
      return fmt::format("target {}, and this CPU lacks {}", quote(variant->target),
                         join(missing_features(*variant)));
    };
    throw Error(ErrorKind::Unsupported, "the model was compiled for {}",
                join(whole_.variants(), "; for ", lack))
        .hint("compile it again for this machine");
  }
  on_device();
}

const DeviceProgram* Machine::on_device() const {
  if (program_.device.empty() || on_device_ != nullptr) return on_device_;
  auto loaded = std::make_unique<DeviceProgram>(program_, threads_);
  // Of several threads that have each loaded it, the first wins.
  if (DeviceProgram* none = nullptr; on_device_.compare_exchange_strong(none, loaded.get()))
    return loaded.release();
  return on_device_;
}

Machine::Lease Machine::lease_state() const {
  for (auto& slot : idle_states_) {
    if (State* state = slot.exchange(nullptr)) return {state, {this}};
  }
  return {new State{Workspace(program_, kernels_, prepared_, threads_, on_device())}, {this}};
}

void Machine::Recycle::operator()(State* state) const {
  state->workspace.timeline = nullptr;
  state->workspace.rest();
  for (auto& slot : machine->idle_states_) {
    state = slot.exchange(state);
    if (state == nullptr) return;
  }
  delete state;
}

Value Machine::execute(std::span<Value> inputs, const RunOptions& options) const {
  require_runnable();
  Lease state = lease_state();
  signature().bind(inputs, state->symbols);
  state->workspace.timeline = options.timeline;
  for (int64_t number : options.donated) {
    const Value& given = inputs[number];
    auto shares = [&](const Value& other) { return &other != &given && overlaps_part(given, other); };
    if (given.kind() == ValueKind::Tensor && std::ranges::none_of(inputs, shares))
      expect<TensorObject>(given, "").is_donated = true;
  }
  return program_.is_graph() ? run_graph(*state, inputs, options) : run_routine(*state, 0, {}, inputs);
}

}  // namespace ferrule::runtime
