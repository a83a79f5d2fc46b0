#include "runtime/device_runner.h"

#include <chrono>
#include <cstring>

#include "runtime/fault.h"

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

}  // namespace

DeviceProgram::DeviceProgram(const Program& program)
    : program(program),
      device(Device::named(program.device)),
      kernels(
          map(program.device_kernels, [this](const DeviceKernel& kernel) { return device.load(kernel); })),
      constants(program.constants.size()) {
  for (const Region& region : program.regions) {
    for (const Buffer& buffer : region.buffers) {
      if (buffer.place != Place::Constant || constants[buffer.index] != nullptr) continue;
      std::string_view bytes = program.constants[buffer.index].view;
      constants[buffer.index] = device.copy_of(bytes.data(), std::ssize(bytes));
    }
  }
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
  for (const Launch& launch : plan.region->launches) {
    if (!plan.has_work(launch)) continue;
    int64_t threads = blocks_for(plan, launch) * loaded_.program.device_kernels[launch.kernel].threads;
    most = std::max(most, std::min(threads, plan.sizes[launch.max_tasks]) * plan.sizes[launch.scratch_bytes]);
  }
  return round_up(most, buffer_alignment);
}

Value DeviceRunner::make_tensor(DType dtype, std::span<const int64_t> shape) const {
  if (shape.empty()) return Value::tensor(dtype, shape);
  std::optional<int64_t> bytes = dense_bytes(dtype, shape);
  if (!bytes) throw Error(ErrorKind::Memory, "cannot allocate a tensor of shape {}", bracketed(shape));
  return Value::make<TensorObject>(dtype, shape, device_.allocate(*bytes));
}

void DeviceRunner::reserve_arena(int64_t bytes) {
  bytes += word_bytes;  // An empty buffer at its end must still have room for one element.
  if (arena_ != nullptr && arena_->bytes >= bytes) return;
  arena_.reset();
  arena_ = device_.allocate(bytes);
}

void DeviceRunner::run(const RegionPlan& plan, std::span<const Value> inputs, std::span<Value> outputs,
                       Timeline* timeline) {
  const Region& region = *plan.region;
  Replay& replay = replays_[&region - loaded_.program.regions.data()];
  size_t words = inputs.size() + outputs.size();
  for (const Launch& launch : region.launches) words += argument_words(launch);
  int64_t table_bytes = static_cast<int64_t>(words) * word_bytes;
  if (replay.table == nullptr) replay.table = device_.allocate(table_bytes);
  reserve_arena(plan.arena_bytes);

  // The table starts with a word for each input and output, in which it lies if it is a scalar.
  pool::Vector<int64_t> table;
  pool::Vector<DeviceAddress> ports;
  pool::Vector<std::shared_ptr<const DeviceMemory>> in_use;
  auto next_word = [&] { return replay.table->address + table.size() * word_bytes; };
  for (std::span<const Value> values : {inputs, std::span<const Value>(outputs)}) {
    for (const Value& value : values) {
      auto* tensor = static_cast<TensorObject*>(value.object());
      bool is_scalar = tensor == nullptr || (tensor->shape.empty() && tensor->is_on_host());
      ports.push_back(is_scalar ? next_word() : in_use.emplace_back(tensor->on_device(device_))->address);
      table.push_back(0);
      if (is_scalar) std::memcpy(&table.back(), value.data(), byte_size(value.dtype()));
    }
  }
  auto address_of = [&](int32_t number) {
    const Buffer& buffer = region.buffers[number];
    switch (buffer.place) {
      case Place::Input: return ports[buffer.index];
      case Place::Output: return ports[inputs.size() + buffer.index];
      case Place::Constant: return loaded_.constants[buffer.index]->address;
      default: return arena_->address + plan.slot_offsets[buffer.index];
    }
  };

  std::vector<Driver::Dispatch> dispatches;
  pool::Vector<std::pair<const Launch*, size_t>> statuses;
  for (const Launch& launch : region.launches) {
    if (!plan.has_work(launch)) continue;
    dispatches.push_back({loaded_.kernels[launch.kernel].get(), blocks_for(plan, launch), next_word()});
    statuses.emplace_back(&launch, table.size());
    table.insert(table.end(), {0, static_cast<int64_t>(arena_->address)});
    for (int32_t buffer : launch.buffers) table.push_back(static_cast<int64_t>(address_of(buffer)));
    for (SizeRegister size : launch.sizes) table.push_back(plan.sizes[size]);
  }
  table.resize(words);

  if (timeline != nullptr) {
    for (size_t i = 0; i < dispatches.size(); ++i) {
      auto alone = device_.record({&dispatches[i], 1}, replay.table->address, table_bytes);
      auto start = Clock::now();
      device_.replay(*alone, table);
      timeline->push_back(plan.timed(loaded_.program, *statuses[i].first, start));
    }
  } else if (words > 0) {
    if (replay.recording == nullptr || replay.dispatches != dispatches) {
      replay.recording = device_.record(dispatches, replay.table->address, table_bytes);
      replay.dispatches = std::move(dispatches);
    }
    device_.replay(*replay.recording, table);
  }
  for (auto [launch, word] : statuses) {
    if (auto status = static_cast<int32_t>(table[word]); status != 0) throw failure(*launch, status);
  }

  for (size_t i = 0; i < outputs.size(); ++i) {
    DeviceAddress computed = address_of(region.results[i].buffer), wanted = ports[inputs.size() + i];
    if (outputs[i].kind() != ValueKind::Scalar) {
      if (computed != wanted) device_.copy(wanted, computed, byte_count(outputs[i]));
    } else if (computed == wanted) {
      std::memcpy(outputs[i].data(), &table[inputs.size() + i], byte_count(outputs[i]));
    } else {
      device_.download(outputs[i].data(), computed, byte_count(outputs[i]));
    }
  }
}

}  // namespace ferrule::runtime
