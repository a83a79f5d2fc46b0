#include "driver/roofline.h"

#include <array>
#include <bit>
#include <cstring>

#include "codegen/native.h"
#include "loop/builder.h"
#include "runtime/memory.h"
#include "runtime/thread_pool.h"
#include "runtime/timeline.h"

namespace ferrule::driver {
namespace {

/// Reading several places at once keeps more requests to memory in flight.
constexpr int64_t read_streams = 4, floats_per_line = 16;

/// A kernel that takes steps, each of which updates `count` vectors that do not depend on one another.
loop::Kernel probe(const char* name, int64_t count, int lanes,
                   const std::function<arith::Expr(const arith::Expr& sum, int64_t which, const arith::Expr& memory, const arith::Expr& step, const arith::Expr& steps)>& update) {
  arith::Expr memory = arith::data_var("memory", DType::F32), out = arith::data_var("out", DType::F32),
       steps = arith::size_var("steps");
  loop::Kernel kernel{name, {memory, out}, {steps}};
  loop::Builder b(kernel);
  arith::Exprs sums = map(iota(0, count), [&](int64_t i) { return b.local("sum", load(memory, i), lanes); });
  b.loop("step", steps, [&](const arith::Expr& step) {
    for (int64_t i = 0; i < count; ++i) b.assign(sums[i], update(sums[i], i, memory, step, steps));
  });
  b.store(out, 0, reduce_lanes(arith::Op::Add, apply(arith::Op::Add, sums)));
  return kernel;
}

}  // namespace

Roofline::Roofline(int threads) : threads_(threads) {
  Target target = Target::named("cpu");
  int lanes = target.lanes(DType::F32);
  int64_t chains = target.vector_registers * 3 / 4;
  flops_per_step_ = 2 * chains * lanes;
  loop::Kernel multiply = probe("multiply", chains, lanes, [](const arith::Expr& sum, const auto&...) {
    return fma(sum, like(sum, 0.5), like(sum, 0.5));
  });
  loop::Kernel read = probe(
      "read", read_streams, floats_per_line,
      [](const arith::Expr& sum, int64_t stream, const arith::Expr& memory, const arith::Expr& step, const arith::Expr& steps) {
        return sum + load(memory, (stream * steps + step) * floats_per_line + arith::lane_index(floats_per_line));
      });
  library_.emplace(codegen::compile_native({multiply, read}, target, 1, [](size_t) {}));
}

double Roofline::least_seconds(const char* kernel, void* memory, int64_t share, int64_t steps, int64_t passes) const {
  constexpr double patience = 0.15;
  runtime::KernelFunction function = library_->kernel(kernel);
  runtime::Team team(threads_);
  double least = HUGE_VAL, spent = 0;
  for (int tries = 0; tries < 5 || spent < patience; ++tries) {
    runtime::Clock::time_point start = runtime::Clock::now();
    team.run(threads_, [&](int64_t task, int /*member*/) {
      float out = 0;
      std::array<void*, 2> buffers = {static_cast<char*>(memory) + task * share, &out};
      for (int64_t pass = 0; pass < passes; ++pass) function(buffers.data(), &steps, nullptr, 0, 1);
      return 0;
    });
    double seconds = runtime::seconds_between(start, runtime::Clock::now());
    least = std::min(least, seconds);
    spent += seconds;
  }
  return least / static_cast<double>(passes);
}

double Roofline::flops_per_second() {
  constexpr int64_t steps = 1 << 20;
  std::array<float, 32> starts{};
  if (!flops_per_second_) {
    flops_per_second_ = static_cast<double>(flops_per_step_ * steps * threads_) /
                        least_seconds("multiply", starts.data(), 0, steps, 1);
  }
  return *flops_per_second_;
}

double Roofline::bytes_per_second(double footprint) {
  constexpr int64_t bytes_per_try = 1 << 26, step_bytes = read_streams * floats_per_line * sizeof(float);
  // A smaller footprint is no slower to read, so rounding down keeps the figure a ceiling.
  auto bytes = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::clamp(footprint, 0x1p16, 0x1p30))));
  auto [entry, is_new] = bytes_per_second_.try_emplace(bytes);
  if (!is_new) return entry->second;
  int64_t steps = ceil_div(bytes, step_bytes * threads_);
  bytes = steps * step_bytes * threads_;
  std::shared_ptr<void> memory = runtime::allocate(bytes);
  std::memset(memory.get(), 0, bytes);
  return entry->second = static_cast<double>(bytes) /
                         least_seconds("read", memory.get(), steps * step_bytes, steps, ceil_div(bytes_per_try, bytes));
}

}  // namespace ferrule::driver
