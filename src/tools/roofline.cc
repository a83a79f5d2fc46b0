#include "tools/roofline.h"

#include <array>
#include <bit>
#include <cstring>

#include "codegen/native.h"
#include "loop/builder.h"
#include "runtime/memory.h"
#include "runtime/thread_pool.h"
#include "runtime/timeline.h"

namespace ferrule::tools {
namespace {

/// Reading several places at once keeps more requests to memory in flight.
constexpr int64_t read_streams = 4, floats_per_line = 16;

/// A kernel that takes steps, each of which updates `count` vectors that do not depend on one another.
loop::Kernel probe(
    const char* name, int64_t count, int lanes,
    const std::function<arith::Expr(const arith::Expr& sum, int64_t which, const arith::Expr& memory,
                                    const arith::Expr& step, const arith::Expr& steps)>& update) {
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

int32_t call_probe(KernelFunction kernel, void* memory, int64_t steps) {
  float out = 0;
  std::array<void*, 2> buffers = {memory, &out};
  return kernel(buffers.data(), &steps, nullptr, 0, 1);
}

/// `work` gives how much it did. The best of many tries counts, since whatever else the machine does can only
/// slow one.
double best_rate(const std::function<double()>& work) {
  constexpr double patience = 0.1;
  double best = 0, spent = 0;
  for (int tries = 0; tries < 5 || spent < patience; ++tries) {
    runtime::Clock::time_point start = runtime::Clock::now();
    double done = work(), seconds = runtime::seconds_between(start, runtime::Clock::now());
    best = std::max(best, done / seconds);
    spent += seconds;
  }
  return best;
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
  loop::Kernel read = probe("read", read_streams, floats_per_line,
                            [](const arith::Expr& sum, int64_t stream, const arith::Expr& memory,
                               const arith::Expr& step, const arith::Expr& steps) {
                              return sum + load(memory, (stream * steps + step) * floats_per_line +
                                                            arith::lane_index(floats_per_line));
                            });
  codegen::NativeBatch batch(target, 1);
  batch.add(std::move(multiply));
  batch.add(std::move(read));
  library_.emplace(codegen::link_native({batch.archive({})}, target));
}

double Roofline::multiply() const {
  constexpr int64_t steps = 1 << 14;
  int64_t tasks = int64_t{64} * threads_;
  std::array<float, 32> starts{};
  KernelFunction kernel = library_->kernel("multiply");
  runtime::Team(threads_).run(tasks, [&](int64_t, int) { return call_probe(kernel, starts.data(), steps); });
  return static_cast<double>(flops_per_step_ * steps * tasks);
}

double Roofline::flops_per_second() {
  if (!flops_per_second_) flops_per_second_ = best_rate([this] { return multiply(); });
  return *flops_per_second_;
}

double Roofline::bytes_per_second(double footprint) {
  constexpr int64_t bytes_per_try = 1 << 26, step_bytes = read_streams * floats_per_line * sizeof(float);
  // A smaller footprint is no slower to read, so rounding down keeps the figure a ceiling.
  auto bytes = static_cast<int64_t>(std::clamp(footprint, 0x1p16, 0x1p30));
  bytes -= bytes % static_cast<int64_t>(std::bit_floor<uint64_t>(bytes) / (bytes < bytes_per_try ? 1 : 8));
  auto [entry, is_new] = bytes_per_second_.try_emplace(bytes);
  if (!is_new) return entry->second;

  int64_t steps = ceil_div(bytes, step_bytes * threads_), share = steps * step_bytes,
          passes = ceil_div(bytes_per_try, bytes);
  std::shared_ptr<void> memory = runtime::allocate(share * threads_);
  std::memset(memory.get(), 0, share * threads_);
  KernelFunction kernel = library_->kernel("read");
  return entry->second = best_rate([&] {
           runtime::Team(threads_).run(threads_, [&](int64_t task, int) {
             for (int64_t pass = 0; pass < passes; ++pass)
               call_probe(kernel, static_cast<char*>(memory.get()) + task * share, steps);
             return 0;
           });
           return static_cast<double>(share * threads_ * passes);
         });
}

}  // namespace ferrule::tools
