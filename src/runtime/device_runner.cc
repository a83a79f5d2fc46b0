#include "runtime/device_runner.h"

#include <chrono>
#include <cstring>

#include "runtime/fault.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime {
namespace {

constexpr int64_t word_bytes = sizeof(int64_t);

size_t argument_words(const Launch& launch) { return 2 + launch.buffers.size() + launch.sizes.size(); }

Error failure(const Launch& launch, int32_t status) {
  if (status > 0) return error_of(launch, status);
  return Error(ErrorKind::Unsupported,
               "a thread went round more than 65,535 loops, where this software driver cuts them short")
      .at(launch.origin(0))
      .hint("use a real GPU, or the target cpu");
}

/// The driver compiles each kernel for its own GPU, which takes longer than all else in loading.
auto load_kernels(Device& device, const std::vector<DeviceKernel>& kernels, int threads) {
  std::vector<std::shared_ptr<const Driver::Resource>> loaded(kernels.size());
  std::vector<std::exception_ptr> errors(kernels.size());
  Team(threads).run(std::ssize(kernels), [&](int64_t i, int /*member*/) {
    try {
      loaded[i] = device.load(kernels[i]);
    } catch (...) {
      errors[i] = std::current_exception();
    }
    return 0;
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return loaded;
}

}  // namespace

DeviceProgram::DeviceProgram(const Program& program, int threads)
    : program(program),
      device(Device::named(program.device)),
      kernels(load_kernels(device, program.device_kernels, threads)),
      constants(program.constants.size()) {
  DeviceWork work;
  for (const Region& region : program.regions) {
    for (const Buffer& buffer : region.buffers) {
      if (buffer.place != Place::Constant || constants[buffer.index] != nullptr) continue;
      std::string_view bytes = program.constants[buffer.index].view;
      constants[buffer.index] = device.allocate(std::ssize(bytes));
      work.uploads.push_back({constants[buffer.index]->address, bytes.data(), std::ssize(bytes)});
    }
  }
  device.perform(work);
}

pool::Vector<const Launch*> DeviceRunner::launches_for(const RegionPlan& plan) const {
  pool::Vector<const Launch*> taken;
  bool is_served = false;
  for (const Launch& launch : plan.region->launches) {
    is_served = is_served && launch.is_alternative;
    if (is_served || !plan.has_work(launch) || loaded_.kernels[launch.kernel] == nullptr) continue;
    taken.push_back(&launch);
    is_served = true;
  }
  return taken;
}

/// With fewer blocks than it could use, each goes round again.
int64_t DeviceRunner::blocks_for(const RegionPlan& plan, const Launch& launch) const {
  constexpr int64_t scratch_budget = 256 << 20;
  int64_t threads = loaded_.program.device_kernels[launch.kernel].threads;
  int64_t affordable = scratch_budget / threads / std::max<int64_t>(plan.sizes[launch.scratch_bytes], 1);
  return std::clamp<int64_t>(std::min(ceil_div(plan.sizes[launch.max_tasks], threads), affordable), 1,
                             device_.properties().blocks);
}

int64_t DeviceRunner::scratch_bytes(const RegionPlan& plan) const {
  int64_t most = 0;
  for (const Launch* launch : launches_for(plan)) {
    int64_t threads = blocks_for(plan, *launch) * loaded_.program.device_kernels[launch->kernel].threads;
    most =
        std::max(most, std::min(threads, plan.sizes[launch->max_tasks]) * plan.sizes[launch->scratch_bytes]);
  }
  return round_up(most, buffer_alignment);
}

void DeviceRunner::reserve_arena(int64_t bytes) {
  bytes += DeviceMemory::alignment;  // A kernel that has failed touches this much of even an empty buffer.
  if (arena_ != nullptr && arena_->bytes >= bytes) return;
  arena_.reset();
  arena_ = device_.allocate(bytes);
}

Driver::Resource& DeviceRunner::Replay::recording_of(const Dispatches& dispatches) {
  constexpr size_t most_recordings = 32;
  auto found = std::ranges::find_if(recordings, [&](const auto& entry) { return entry.first == dispatches; });
  if (found == recordings.end()) {
    if (recordings.size() == most_recordings) recordings.pop_back();
    recordings.emplace_front(dispatches, table->device.record(dispatches));
  } else {
    recordings.splice(recordings.begin(), recordings, found);
  }
  return *recordings.front().second;
}

/// Launches that follow one another and may run at once, as none writes what another uses.
class Wave {
 public:
  /// Takes the addresses of a launch's buffers, with its result last. Gives whether it starts a new wave.
  bool add(std::span<const int64_t> buffers, bool uses_scratch) {
    constexpr size_t most_launches = 8;
    auto is_written = [&](int64_t address) { return contains(written_, address); };
    bool is_new = written_.empty() || written_.size() == most_launches || (uses_scratch && uses_scratch_) ||
                  contains(used_, buffers.back()) || std::ranges::any_of(buffers, is_written);
    if (is_new) {
      used_.clear();
      written_.clear();
    }
    uses_scratch_ = uses_scratch || (uses_scratch_ && !is_new);
    used_.insert(used_.end(), buffers.begin(), buffers.end());
    written_.push_back(buffers.back());
    return is_new;
  }

 private:
  pool::Vector<int64_t> used_, written_;
  bool uses_scratch_ = false;
};

/// One run of a region. The table starts with a word for each input and output, in which it lies if it is a
/// scalar on the host.
class DeviceRunner::Run {
 public:
  Run(DeviceRunner& runner, const RegionPlan& plan, std::span<const Value> inputs, std::span<Value> outputs)
      : runner_(runner),
        device_(runner.device_),
        plan_(plan),
        region_(*plan.region),
        replay_(runner.replays_[plan.region - runner.loaded_.program.regions.data()]),
        inputs_(inputs),
        outputs_(outputs) {
    size_t words = inputs.size() + outputs.size();
    for (const Launch& launch : region_.launches) words += argument_words(launch);
    if (replay_.table == nullptr) replay_.table = device_.allocate(static_cast<int64_t>(words) * word_bytes);
    table_.reserve(words);
    for (const Value& input : inputs) add_port(input, /*is_input=*/true);
    for (const Value& output : outputs) add_port(output, /*is_input=*/false);
    for (const Launch* launch : runner.launches_for(plan)) add_launch(*launch);
  }

  /// Instead of `launch_all`.
  void time_each(Timeline& timeline) {
    device_.perform(std::exchange(work_, {}));
    for (size_t i = 0; i < dispatches_.size(); ++i) {
      std::shared_ptr<Driver::Resource> alone = device_.record({&dispatches_[i], 1});
      Clock::time_point start = Clock::now();
      device_.perform({.recording = alone.get()});
      timeline.push_back(plan_.timed(runner_.loaded_.program, *statuses_[i].first, start));
    }
  }

  void launch_all() {
    if (!dispatches_.empty()) work_.recording = &replay_.recording_of(dispatches_);
  }

  void send_table() {
    if (std::exchange(replay_.words, {}) != table_)
      work_.uploads.push_back({replay_.table->address, table_.data(), table_bytes()});
  }

  void finish() {
    work_.downloads.push_back({table_.data(), replay_.table->address, table_bytes()});
    for (size_t i = 0; i < outputs_.size(); ++i) deliver(i);
    device_.perform(work_);
    for (auto [launch, word] : statuses_) {
      if (auto status = static_cast<int32_t>(table_[word]); status != 0) throw failure(*launch, status);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (lies_in_table(outputs_[i]))
        std::memcpy(outputs_[i].data(), &table_[inputs_.size() + i], byte_count(outputs_[i]));
    }
    // A loop may need them again.
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (ports_[i].is_copy) object_of(inputs_[i])->keep_device_copy(std::move(ports_[i].memory));
    }
    replay_.words = std::move(table_);
  }

 private:
  struct Port {
    DeviceAddress address;
    std::shared_ptr<const DeviceMemory> memory;
    bool is_copy = false;  ///< Of a tensor that is elsewhere.
  };

  static TensorObject* object_of(const Value& tensor) { return static_cast<TensorObject*>(tensor.object()); }
  static bool lies_in_table(const Value& tensor) {
    return tensor.object() == nullptr || (tensor.shape().empty() && object_of(tensor)->is_on_host());
  }
  int64_t table_bytes() const { return std::ssize(table_) * word_bytes; }
  DeviceAddress next_word() const { return replay_.table->address + table_bytes(); }

  void add_port(const Value& tensor, bool is_input) {
    Port& port = ports_.emplace_back(Port{next_word()});
    int64_t &word = table_.emplace_back(0), bytes = byte_count(tensor);
    if (lies_in_table(tensor)) {
      if (is_input) std::memcpy(&word, tensor.data(), bytes);
      return;
    }
    port.memory = object_of(tensor)->device_copy();
    port.is_copy = port.memory == nullptr || &port.memory->device != &device_;
    if (port.is_copy) port.memory = device_.allocate(bytes);
    port.address = port.memory->address;
    if (port.is_copy && is_input) work_.uploads.push_back({port.address, tensor.data(), bytes});
  }

  DeviceAddress address_of(int32_t number) const {
    const Buffer& buffer = region_.buffers[number];
    switch (buffer.place) {
      case Place::Input: return ports_[buffer.index].address;
      case Place::Output: return ports_[inputs_.size() + buffer.index].address;
      case Place::Constant: return runner_.loaded_.constants[buffer.index]->address;
      default: return runner_.arena_->address + plan_.slot_offsets[buffer.index];
    }
  }

  void add_launch(const Launch& launch) {
    if (launch.is_copy && address_of(launch.buffers[0]) == address_of(launch.buffers.back())) return;
    DeviceAddress arguments = next_word();
    statuses_.emplace_back(&launch, table_.size());
    table_.insert(table_.end(), {0, static_cast<int64_t>(runner_.arena_->address)});
    for (int32_t buffer : launch.buffers) table_.push_back(static_cast<int64_t>(address_of(buffer)));
    bool waits =
        wave_.add(std::span(table_).last(launch.buffers.size()), plan_.sizes[launch.scratch_bytes] > 0);
    for (SizeRegister size : launch.sizes) table_.push_back(plan_.sizes[size]);
    dispatches_.push_back(
        {runner_.loaded_.kernels[launch.kernel].get(), runner_.blocks_for(plan_, launch), arguments, waits});
  }

  void deliver(size_t output) {
    const Port& port = ports_[inputs_.size() + output];
    DeviceAddress computed = address_of(region_.results[output].buffer);
    int64_t bytes = byte_count(outputs_[output]);
    if (port.is_copy) return work_.downloads.push_back({outputs_[output].data(), computed, bytes});
    if (computed != port.address) work_.copies.push_back({port.address, computed, bytes});
  }

  DeviceRunner& runner_;
  Device& device_;
  const RegionPlan& plan_;
  const Region& region_;
  Replay& replay_;
  std::span<const Value> inputs_;
  std::span<Value> outputs_;

  Ints table_;
  pool::Vector<Port> ports_;
  pool::Vector<std::pair<const Launch*, size_t>> statuses_;  ///< Where each dispatch has its own.
  Dispatches dispatches_;
  Wave wave_;
  DeviceWork work_;
};

void DeviceRunner::run(const RegionPlan& plan, std::span<const Value> inputs, std::span<Value> outputs,
                       Timeline* timeline) {
  reserve_arena(plan.arena_bytes);
  Run run(*this, plan, inputs, outputs);
  run.send_table();
  timeline != nullptr ? run.time_each(*timeline) : run.launch_all();
  run.finish();
}

}  // namespace ferrule::runtime
