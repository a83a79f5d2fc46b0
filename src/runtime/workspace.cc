#include "runtime/workspace.h"

#include "runtime/fault.h"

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
  plans_ = map(program.regions, [](const Region& region) { return Plan(region); });
  constants_ = map(program.constants,
                   [](const Bytes& bytes) -> void* { return const_cast<char*>(bytes.view.data()); });
  int64_t most_arguments = 0;
  for (const Plan& plan : plans_) most_arguments = std::max(most_arguments, plan.flat.region.most_arguments);
  addresses_.resize(most_arguments);
  launch_sizes_.resize(most_arguments);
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

Value Workspace::make_result(size_t result, bool on_host) {
  DType dtype = result_dtype(result);
  std::span<const int64_t> shape = result_shape(result);
  std::optional<int64_t> bytes = runner_ && !on_host ? dense_bytes(dtype, shape) : std::nullopt;
  if (!bytes) return Value::tensor(dtype, shape);
  return Value::make<TensorObject>(dtype, shape, device()->allocate(*bytes));
}

void Workspace::enter(int32_t region, std::span<const int64_t> symbols) {
  plan_ = &plans_[region];
  if (!plan_->is_valid || !std::ranges::equal(plan_->symbols, symbols)) {
    plan_->is_valid = false;
    plan_->symbols.assign(symbols.begin(), symbols.end());
    lay_out();
    plan_->is_valid = true;
  }
  if (!runner_) memory_ = arena_.reserve(plan_->arena_bytes);
}

void Workspace::lay_out() {
  Plan& plan = *plan_;
  const Region& region = *plan.region;
  RegionTables tables = plan.flat.tables(kernels_.data());
  RegionLayout layout = plan.layout();
  if (int64_t failed = compute_sizes(&tables, plan.symbols.data(), layout.sizes); failed >= 0) {
    const Guard& guard = region.guards[failed];
    throw unmet(guard.message, region.symbols, plan.symbols).at({"", guard.origin});
  }
  if (int64_t failed = measure_launches(&tables, &layout); failed >= 0) {
    const Launch& launch = region.launches[failed];
    throw Error(ErrorKind::Memory, "cannot allocate a tensor of shape {}",
                bracketed(read(region.buffers[launch.buffers.back()].shape)))
        .at(launch.origin(launch.origins.size() - 1));
  }
  plan.scratch_stride = layout.scratch_stride;
  plan.most_tasks = layout.most_tasks;
  plan.arena_bytes =
      place_slots(&tables, &layout, runner_ ? runner_->scratch_bytes(plan) : plan.scratch_stride * threads_);
}

int32_t Workspace::spread(Team& team, const Launch& launch, void* const* buffers, const int64_t* sizes) {
  Clock::time_point start = timeline != nullptr ? Clock::now() : Clock::time_point();
  int64_t most_tasks = plan_->sizes[launch.max_tasks];
  // A loop's one large kernel goes back and forth over its weights, and so starts with those still in the
  // cache.
  bool repeats = most_tasks > 1 && !program_.is_graph() && std::exchange(last_large_, &launch) == &launch;
  if (most_tasks > 1) goes_back_ = repeats && !goes_back_;
  int64_t tasks = team.size() > 1 || repeats ? tasks_in_equal_shares(most_tasks, team.size()) : 1;
  auto task = [kernel = kernels_[launch.kernel], buffers, sizes, arena = memory_,
               stride = plan_->scratch_stride, tasks,
               share = repeats && goes_back_ ? ceil_div(tasks, team.size()) : 1](int64_t number, int member) {
    return kernel(buffers, sizes, arena + member * stride, reversed_within_share(number, share), tasks);
  };
  int32_t status = tasks == 1 ? task(0, 0) : team.run(tasks, task);
  if (status == 0 && timeline != nullptr) timeline->push_back(plan_->timed(program_, launch, start));
  return status;
}

void Workspace::run(std::span<void* const> inputs, std::span<void* const> outputs) {
  struct Run {
    Workspace& workspace;
    Team team;
    const Launch* last = nullptr;
  } run{*this, Team(plan_->most_tasks > 1 ? threads_ : 1)};
  auto spread_launch = [](void* context, int64_t number, void* const* buffers, const int64_t* sizes) {
    auto& [workspace, team, last] = *static_cast<Run*>(context);
    last = &workspace.plan_->region->launches[number];
    return workspace.spread(team, *last, buffers, sizes);
  };
  RegionTables tables = plan_->flat.tables(kernels_.data());
  RegionLayout layout = plan_->layout();
  RegionMemory memory{{inputs.data(), constants_.data(), nullptr, outputs.data(), prepared_.data()},
                      memory_,
                      addresses_.data(),
                      launch_sizes_.data()};
  if (int32_t status = run_launches(&tables, &layout, &memory, spread_launch, &run); status != 0)
    throw error_of(*run.last, status);
}

}  // namespace ferrule::runtime
