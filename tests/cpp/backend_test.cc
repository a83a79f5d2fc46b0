#include "arith/rewrite.h"
#include "emit/plan_memory.h"
#include "kernels/cpu/contraction.h"
#include "kernels/generate.h"
#include "programs.h"
#include "runtime/thread_pool.h"

namespace ferrule::testing {
namespace {

std::string loops_of(const std::string& text, const char* target) {
  ir::Function fused = passes::fuse(flat(text), Target::named(target));
  return to_string(kernels::generate(fused.bindings()[0].value.get<ir::Call>().callee.get<ir::Function>(),
                                     Target::named(target))[0]);
}

size_t occurrences(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST(Schedule, VectorWidthComesFromTheTarget) {
  std::string program = "(%x: f32[3, 128]) { return neg(%x) }";
  EXPECT_EQ(occurrences(loops_of(program, "aarch64"), "lanes(8)"), 2U);
  EXPECT_EQ(occurrences(loops_of(program, "x86-64-v3"), "lanes(16)"), 2U);
  EXPECT_EQ(occurrences(loops_of(program, "cpu/tiles=x86-64-v4"), "lanes(32)"), 2U);
}

TEST(Schedule, SoftmaxComputesEachExponentialOnce) {
  EXPECT_EQ(occurrences(loops_of("(%x: f32[n, 64]) { return softmax(%x, axis=1) }", "x86-64-v3"), "exp("),
            1U);
}

TEST(Schedule, ConcatenationNeedsNoConditions) {
  std::string loops =
      loops_of("(%a: f32[n, 19], %b: f32[n, 5]) { return concat(%a, %b, axis=1) }", "x86-64-v3");
  EXPECT_EQ(occurrences(loops, "if"), 0U) << loops;
}

TEST(Tiling, PanelsFitTheRegistersAndTheColumns) {
  auto width = [](int64_t columns, const char* target) {
    return kernels::panel_width(columns, DType::F32, Target::named(target));
  };
  EXPECT_EQ(width(768, "x86-64-v3"), 16);
  EXPECT_EQ(width(24, "x86-64-v3"), 24);
  EXPECT_EQ(width(768, "x86-64-v4"), 48);
  EXPECT_EQ(width(16, "x86-64-v4"), 16);
  EXPECT_EQ(width(768, "aarch64"), 12);
}

TEST(PlanMemory, OnlyBuffersThatAreNeverLiveTogetherShare) {
  runtime::Region region;
  region.buffers.resize(5);
  for (const std::vector<int32_t>& buffers : {std::vector{0}, {0, 1}, {1, 2}, {0, 2, 3}, {3, 4}})
    region.launches.push_back({0, buffers});
  emit::plan_memory(region, Ints(5, 64));
  EXPECT_EQ(map(region.buffers, [](const runtime::Buffer& buffer) { return buffer.index; }),
            (std::vector{0, 1, 2, 1, 2}));
  EXPECT_EQ(region.arena_slots, 3);
}

TEST(Team, RunsEachTaskOnceAndReportsAFailure) {
  runtime::Team team(5);
  for (int64_t round = 0; round < 2000; ++round) {
    std::vector<int> runs(round % 41);
    int32_t status = team.run(std::ssize(runs), [&](int64_t task, int member) {
      ++runs[task];
      return member >= team.size() ? -1 : task == 30 ? 7 : 0;
    });
    ASSERT_EQ(runs, std::vector(runs.size(), 1));
    ASSERT_EQ(status, runs.size() > 30 ? 7 : 0);
  }
}

}  // namespace
}  // namespace ferrule::testing
