#include "runtime/workspace.h"

#include <array>
#include <cstring>

#include "runtime/fault.h"
#include "runtime/thread_pool.h"
#include "support/tasks.h"

namespace ferrule::runtime {
namespace {

int64_t reversed_within_share(int64_t task, int64_t share) {
  return task - task % share + (share - 1 - task % share);
}

}  // namespace

Workspace::Workspace(const Program& program, std::span<const KernelFunction> kernels,
                     std::span<void* const> prepared, int threads, const DeviceProgram* loaded)
    : program_(program), kernels_(kernels), prepared_(prepared), threads_(threads) {
  if (loaded != nullptr) runner_.emplace(*loaded);
  plans_ = map(program.regions,
               [](const Region& region) { return Plan{.region = &region, .sizes = region.sizes}; });
}

std::span<const int64_t> Workspace::read(const std::vector<SizeRegister>& registers) {
  read_sizes_.clear();
  for (SizeRegister r : registers) read_sizes_.push_back(plan_->sizes[r]);
  return read_sizes_;
}

std::span<const int64_t> Workspace::result_shape(size_t result) {
  return read(plan_->region->results[result].shape);
}

DType Workspace::result_dtype(size_t result) const {
  return plan_->region->buffers[plan_->region->results[result].buffer].dtype;
}

void Workspace::enter(int32_t region, std::span<const int64_t> symbols) {
  plan_ = &plans_[region];
  if (!plan_->is_valid || !std::ranges::equal(plan_->symbols, symbols)) {
    plan_->is_valid = false;
    plan_->symbols.assign(symbols.begin(), symbols.end());
    compute_sizes();
    lay_out();
    plan_->is_valid = true;
  }
  if (plan_->arena_bytes <= arena_bytes_ || runner_) return;
  // Some slack spares a loop whose tensors keep growing from coming here each time.
  int64_t bytes = std::max(plan_->arena_bytes, std::exchange(arena_bytes_, -1) / 4 * 5);
  arena_.reset();  // Never hold both arenas.
  arena_ = allocate(bytes);
  arena_bytes_ = bytes;
}

void Workspace::compute_sizes() {
  const Region& region = *plan_->region;
  std::array<void*, 2> buffers = {plan_->symbols.data(), plan_->sizes.data()};
  for (int32_t kernel : region.size_kernels) kernels_[kernel](buffers.data(), nullptr, nullptr, 0, 1);
  for (const Guard& guard : region.guards) {
    if (plan_->sizes[guard.holds] == 0)
      throw unmet(guard.message, region.symbols, plan_->symbols).at({"", guard.origin});
  }
}

void Workspace::lay_out() {
  Plan& plan = *plan_;
  const Region& region = *plan.region;
  plan.buffer_bytes.assign(region.buffers.size(), 0);
  plan.slot_offsets.assign(region.arena_slots, 0);  // They hold the slots' sizes at first.
  plan.scratch_stride = 0;
  plan.is_threaded = false;
  for (const Launch& launch : region.launches) {
    const Buffer& result = region.buffers[launch.buffers.back()];
    std::optional<int64_t> bytes = dense_bytes(result.dtype, read(result.shape));
    if (!bytes) {
      throw Error(ErrorKind::Memory, "cannot allocate a tensor of shape {}", bracketed(read(result.shape)))
          .at(launch.origin(launch.origins.size() - 1));
    }
    plan.buffer_bytes[launch.buffers.back()] = *bytes;
    if (*bytes == 0) continue;
    if (result.place == Place::Arena)
      plan.slot_offsets[result.index] = std::max(plan.slot_offsets[result.index], *bytes);
    plan.scratch_stride =
        std::max(plan.scratch_stride, round_up(plan.sizes[launch.scratch_bytes], buffer_alignment));
    plan.is_threaded = plan.is_threaded || plan.sizes[launch.max_tasks] > 1;
  }
  plan.arena_bytes = runner_ ? runner_->scratch_bytes(plan) : plan.scratch_stride * threads_;
  for (int64_t& slot : plan.slot_offsets) {
    int64_t bytes = std::exchange(slot, plan.arena_bytes);
    plan.arena_bytes = std::min(plan.arena_bytes + round_up(bytes, buffer_alignment), INT64_MAX / 2);
  }
}

void Workspace::run(std::span<void* const> inputs, std::span<void* const> outputs) {
  const Plan& plan = *plan_;
  const Region& region = *plan.region;
  char* arena = static_cast<char*>(arena_.get());
  auto address_of = [&](int32_t number) -> void* {
    const Buffer& buffer = region.buffers[number];
    switch (buffer.place) {
      case Place::Input: return inputs[buffer.index];
      case Place::Output: return outputs[buffer.index];
      case Place::Constant: return const_cast<char*>(program_.constants[buffer.index].view.data());
      case Place::Prepared: return prepared_[buffer.index];
      default: return arena + plan.slot_offsets[buffer.index];
    }
  };

  Team team(plan.is_threaded ? threads_ : 1);
  for (const Launch& launch : region.launches) {
    if (!plan.has_work(launch)) continue;
    Clock::time_point start = timeline != nullptr ? Clock::now() : Clock::time_point();
    addresses_.clear();
    for (int32_t buffer : launch.buffers) addresses_.push_back(address_of(buffer));
    if (launch.is_copy && addresses_.front() == addresses_.back()) continue;
    int64_t most_tasks = plan.sizes[launch.max_tasks];
    // A loop's one large kernel goes back and forth over its weights, and so starts with those still in the
    // cache.
    bool repeats = most_tasks > 1 && !program_.is_graph() && std::exchange(last_large_, &launch) == &launch;
    if (most_tasks > 1) goes_back_ = repeats && !goes_back_;
    int64_t limit = team.size() > 1 || repeats ? team.size() * tasks_per_thread : 1;
    int64_t tasks = std::clamp<int64_t>(most_tasks, 1, limit);
    // With equal shares, each member meets the same weights in every run, and finds them in its own cache.
    if (tasks > team.size()) tasks -= tasks % team.size();
    auto task = [kernel = kernels_[launch.kernel], buffers = addresses_.data(),
                 sizes = read(launch.sizes).data(), arena, stride = plan.scratch_stride, tasks,
                 share = repeats && goes_back_ ? ceil_div(tasks, team.size()) : 1](int64_t number,
                                                                                   int member) {
      return kernel(buffers, sizes, arena + member * stride, reversed_within_share(number, share), tasks);
    };
    int32_t status = tasks == 1 ? task(0, 0) : team.run(tasks, task);
    if (status != 0) throw error_of(launch, status);
    if (timeline != nullptr) timeline->push_back(plan.timed(program_, launch, start));
  }

  for (size_t i = 0; i < outputs.size(); ++i) {
    const void* computed = address_of(region.results[i].buffer);
    if (computed == outputs[i]) continue;
    if (int64_t bytes = dense_bytes(result_dtype(i), result_shape(i)).value_or(0); bytes > 0)
      std::memmove(outputs[i], computed, bytes);
  }
}

void Workspace::run_on_device(std::span<const Value> inputs, std::span<Value> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = runner_->make_tensor(result_dtype(i), result_shape(i));
  runner_->run(*plan_, inputs, outputs, timeline);
}

}  // namespace ferrule::runtime
