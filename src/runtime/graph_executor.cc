#include "runtime/graph_executor.h"

#include <chrono>

#include "runtime/thread_pool.h"
#include "support/cpu.h"
#include "support/error.h"

namespace ferrule::runtime {
namespace {

/// More tasks than threads lets a thread that finishes early take work from a slower one.
constexpr int64_t tasks_per_thread = 8;

std::vector<std::string> missing_features(const Program& program) {
  if (program.architecture != host_architecture()) return {program.architecture};
  std::vector<std::string> missing = program.features;
  std::erase_if(missing, [](const std::string& feature) { return contains(host_features(), feature); });
  return missing;
}

Origin origin_of(const Launch& launch, size_t op) {
  return op < launch.origins.size() ? Origin("", launch.origins[op]) : Origin();
}

}  // namespace

/// The state of one run. Everything in it but `addresses` depends on the input shapes alone.
struct GraphExecutor::Frame {
  Ints symbols;
  std::optional<Ints> planned_symbols;
  Ints sizes;
  Ints buffer_bytes;
  std::shared_ptr<void> arena;
  int64_t arena_bytes = 0;
  char* scratch = nullptr;
  int64_t scratch_stride = 0;
  bool threaded = false;
  std::vector<void*> addresses;  ///< Of each buffer.

  std::vector<void*> buffer_arguments;
  Ints size_arguments;

  Ints read(const std::vector<SizeRegister>& registers) const {
    return map(registers, [&](SizeRegister r) { return sizes[r]; });
  }
};

GraphExecutor::GraphExecutor(Program program, int threads)
    : program_(std::move(program)), threads_(resolve_threads(threads)) {
  if (!missing_features(program_).empty()) return;
  const Library& library = library_.emplace(program_.code.view);
  compute_sizes_ = library.kernel(size_kernel);
  kernels_ = map(program_.kernels, [&](const std::string& symbol) { return library.kernel(symbol); });
}

GraphExecutor::~GraphExecutor() {
  for (auto& frame : idle_frames_) delete frame.load();
}

void GraphExecutor::require_runnable() const {
  if (library_) return;
  throw Error(ErrorKind::Unsupported, "the model was compiled for target {}, and this CPU lacks {}",
              quote(program_.target), join(missing_features(program_)))
      .hint("compile it again for this machine");
}

std::unique_ptr<GraphExecutor::Frame> GraphExecutor::take_frame() const {
  for (auto& slot : idle_frames_) {
    if (Frame* frame = slot.exchange(nullptr)) return std::unique_ptr<Frame>(frame);
  }
  return std::make_unique<Frame>();
}

void GraphExecutor::keep_frame(std::unique_ptr<Frame> frame) const {
  for (auto& slot : idle_frames_) {
    frame.reset(slot.exchange(frame.release()));
    if (!frame) return;
  }
}

void GraphExecutor::plan(Frame& frame) const {
  frame.planned_symbols.reset();
  frame.sizes.resize(program_.size_registers);
  void* registers = frame.sizes.data();
  compute_sizes_(&registers, frame.symbols.data(), nullptr, 0, 1);
  for (const Guard& guard : program_.guards) {
    if (frame.sizes[guard.holds] != 0) continue;
    throw signature().unmet(guard.message, frame.symbols).at({"", guard.origin});
  }

  frame.buffer_bytes.assign(program_.buffers.size(), 0);
  Ints slot_bytes(program_.arena_slots);
  frame.scratch_stride = 0;
  frame.threaded = false;
  for (const Launch& launch : program_.launches) {
    const Buffer& result = program_.buffers[launch.buffers.back()];
    Ints shape = frame.read(result.shape);
    std::optional<int64_t> bytes = dense_bytes(result.dtype, shape);
    if (!bytes) {
      throw Error(ErrorKind::Memory, "cannot allocate a tensor of shape {}", bracketed(shape))
          .at(origin_of(launch, launch.origins.size() - 1));
    }
    frame.buffer_bytes[launch.buffers.back()] = *bytes;
    if (*bytes == 0) continue;
    if (result.place == Place::Arena) slot_bytes[result.index] = std::max(slot_bytes[result.index], *bytes);
    frame.scratch_stride =
        std::max(frame.scratch_stride, round_up(frame.sizes[launch.scratch_bytes], buffer_alignment));
    frame.threaded = frame.threaded || frame.sizes[launch.max_tasks] > 1;
  }

  Ints offsets;
  int64_t total = frame.scratch_stride * threads_;
  for (int64_t bytes : slot_bytes) {
    offsets.push_back(total);
    total = std::min(total + round_up(bytes, buffer_alignment), INT64_MAX / 2);
  }
  if (!frame.arena || total > frame.arena_bytes) {
    frame.arena.reset();  // Never hold both arenas.
    frame.arena = allocate(total);
    frame.arena_bytes = total;
  }
  frame.scratch = static_cast<char*>(frame.arena.get());
  frame.addresses = map(program_.buffers, [&](const Buffer& buffer) -> void* {
    if (buffer.place == Place::Constant)
      return const_cast<char*>(program_.constants[buffer.index].view.data());
    return buffer.place == Place::Arena ? frame.scratch + offsets[buffer.index] : nullptr;
  });
  frame.planned_symbols = frame.symbols;
}

/// Whether nothing reads `input` once `output` starts being written.
bool GraphExecutor::can_reuse(int64_t input, size_t output) const {
  auto is_input = [&](int32_t buffer) {
    return program_.buffers[buffer].place == Place::Input && program_.buffers[buffer].index == input;
  };
  if (std::ranges::any_of(program_.results, is_input, &Result::buffer)) return false;
  bool written = false;
  for (const Launch& launch : program_.launches) {
    written = written || launch.buffers.back() == program_.results[output].buffer;
    if (written && std::ranges::any_of(launch.buffers, is_input)) return false;
  }
  return true;
}

std::vector<Tensor> GraphExecutor::place_outputs(const Frame& frame, std::span<const Tensor> inputs,
                                                 const RunOptions& options) const {
  std::vector<Tensor> outputs;
  outputs.reserve(program_.results.size());
  for (size_t i = 0; i < program_.results.size(); ++i) {
    const Port& port = signature().outputs[i];
    Ints shape = frame.read(program_.results[i].shape);
    if (!options.out.empty()) {
      signature().check_destination(i, options.out[i], shape);
      outputs.push_back(options.out[i]);
      continue;
    }
    auto donor = std::ranges::find_if(options.donated, [&](int64_t input) {
      const Tensor& given = inputs[input];
      auto shares = [&](const Tensor& other) { return &other != &given && overlap(given, other); };
      return given.dtype == port.dtype && given.shape == shape && can_reuse(input, i) &&
             std::ranges::none_of(inputs, shares) && std::ranges::none_of(outputs, shares);
    });
    try {
      outputs.push_back(donor != options.donated.end() ? inputs[*donor] : Tensor::empty(port.dtype, shape));
    } catch (Error& error) {
      throw error.at({"", fmt::format("output {} of shape {}", quote(port.name), bracketed(shape))});
    }
  }
  return outputs;
}

void GraphExecutor::launch_all(Frame& frame, std::vector<double>* seconds) const {
  using Clock = std::chrono::steady_clock;
  Team team(frame.threaded ? threads_ : 1);
  int64_t task_limit = team.size() == 1 ? 1 : team.size() * tasks_per_thread;
  if (seconds != nullptr) seconds->assign(program_.launches.size(), 0);

  for (const Launch& launch : program_.launches) {
    if (frame.buffer_bytes[launch.buffers.back()] == 0) continue;
    Clock::time_point start = seconds != nullptr ? Clock::now() : Clock::time_point();
    frame.buffer_arguments.clear();
    frame.size_arguments.clear();
    for (int32_t buffer : launch.buffers) frame.buffer_arguments.push_back(frame.addresses[buffer]);
    for (SizeRegister size : launch.sizes) frame.size_arguments.push_back(frame.sizes[size]);

    int64_t tasks = std::clamp<int64_t>(frame.sizes[launch.max_tasks], 1, task_limit);
    int32_t status =
        team.run(tasks, [kernel = kernels_[launch.kernel], buffers = frame.buffer_arguments.data(),
                         sizes = frame.size_arguments.data(), scratch = frame.scratch,
                         stride = frame.scratch_stride, tasks](int64_t task, int member) {
          return kernel(buffers, sizes, scratch + member * stride, task, tasks);
        });
    if (status != 0) throw index_error().at(origin_of(launch, status - 1));
    if (seconds != nullptr) {
      (*seconds)[&launch - program_.launches.data()] =
          std::chrono::duration<double>(Clock::now() - start).count();
    }
  }
}

std::vector<Tensor> GraphExecutor::execute(std::span<const Tensor> inputs, const RunOptions& options) const {
  require_runnable();
  auto give_back = [this](Frame* frame) { keep_frame(std::unique_ptr<Frame>(frame)); };
  std::unique_ptr<Frame, decltype(give_back)> frame(take_frame().release(), give_back);
  signature().bind(inputs, frame->symbols);
  if (frame->planned_symbols != frame->symbols) plan(*frame);

  std::vector<Tensor> outputs = place_outputs(*frame, inputs, options);
  for (size_t i = 0; i < program_.buffers.size(); ++i) {
    const Buffer& buffer = program_.buffers[i];
    if (buffer.place == Place::Input) frame->addresses[i] = inputs[buffer.index].data;
    if (buffer.place == Place::Output) frame->addresses[i] = outputs[buffer.index].data;
  }
  launch_all(*frame, options.launch_seconds);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const void* computed = frame->addresses[program_.results[i].buffer];
    if (computed != outputs[i].data) outputs[i].copy_from(computed);
  }
  return outputs;
}

}  // namespace ferrule::runtime
