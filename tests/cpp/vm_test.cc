#include <atomic>

#include "driver/compile.h"
#include "programs.h"

// Counts every call of the system's allocator in this process. `operator new` comes here too.
namespace {
std::atomic<int64_t> system_allocations;
}  // namespace

#ifdef FERRULE_SANITIZE_ADDRESS
#define REQUIRE_COUNTED_ALLOCATIONS() GTEST_SKIP() << "AddressSanitizer has the allocator"
#else
#define REQUIRE_COUNTED_ALLOCATIONS()
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): glibc's own names.
extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* block, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept { return ++system_allocations, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) noexcept {
  return ++system_allocations, __libc_calloc(count, bytes);
}
void* realloc(void* block, size_t bytes) noexcept {
  return ++system_allocations, __libc_realloc(block, bytes);
}
void* aligned_alloc(size_t to, size_t bytes) noexcept {
  return ++system_allocations, __libc_memalign(to, bytes);
}
int posix_memalign(void** block, size_t to, size_t bytes) noexcept {
  return (*block = aligned_alloc(to, bytes)) != nullptr ? 0 : ENOMEM;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
#endif

namespace ferrule::testing {
namespace {

using runtime::make_function;
using runtime::Value;

std::shared_ptr<runtime::Executor> compile_vm(const std::string& text, const char* executor = "vm") {
  driver::CompileOptions options;
  options.executor = executor;
  options.cache = false;
  return driver::compile({Bytes::from("ferrule 1 use prelude " + text)}, options);
}

Value run_with(const runtime::Executor& model, std::vector<Value> inputs) { return model.run(inputs); }

TEST(Vm, ALoopInItsSteadyStateDoesNotCallTheSystemAllocator) {
  // Each round makes a closure, a tuple, a list, a reference and tensors of several sizes, runs a threaded
  // kernel, and binds a size from data.
  auto model = compile_vm(R"(
    fn @loop(%i: i64[], %end: i64[], %h: f32[64, 256], %slots: array[f32[?]], %probe: fn(i64[]) -> ()) -> f32[64, 256] {
      %probe(%i)
      narrow(mul(floormod(%i, 4), 1000), shape[k])
      %cell = ref(@map(fn(%j) { return %j, sum(%h) }, @range(0, 3)))
      %next = tanh(add(matmul(%h, matmul(transpose(%h, order=[1, 0]), %h)), @head(read(%cell))[1]))
      %filled = @array_set(%slots, floormod(%i, 2), cast(iota(shape=[k]), to=f32))
      return if lt(%i, %end) { @loop(add(%i, 1), %end, %next, %filled, %probe) } else { %next }
    }
    fn @main(%end: i64[], %probe: fn(i64[]) -> ()) {
      return @loop(0, %end, broadcast(0.01, shape=[64, 256]), @array_fill(2, f32[0]{}), %probe)
    })");
  constexpr int64_t rounds = 200, warm = 20;
  Ints counts(rounds + 1);
  run_with(*model, {rounds, make_function([&](int64_t i) { counts[i] = system_allocations; })});
  REQUIRE_COUNTED_ALLOCATIONS();
  EXPECT_GT(counts[warm], counts[0]);
  EXPECT_EQ(counts[rounds], counts[warm]);
}

void expect_updates_in_place(const char* executor) {
  std::vector<const void*> seen;
  Value look = make_function([&](Value array) {
    seen.push_back(array.items().data());
    return array;
  });
  auto model = compile_vm(R"(fn @main(%look: fn(array[i64[]]) -> array[i64[]]) {
      %step = fn(%s) { return add(%s[0], 1), %look(@array_set(%s[1], %s[0], %s[0])) }
      (_, %done) = @while(fn(%s) { return lt(%s[0], 50) }, %step, (0, %look(@array_fill(50, 0))))
      return %look(@array_set(%done, 0, 7)), %done
    })",
                          executor);
  Value result = run_with(*model, {look});
  ASSERT_EQ(seen.size(), 52U);
  EXPECT_EQ(std::ranges::count(seen, seen[0]), 51);
  EXPECT_EQ(result.items()[0].items()[0].to_integer(), 7);
  EXPECT_EQ(result.items()[1].items()[0].to_integer(), 0);
  EXPECT_EQ(result.items()[1].items()[49].to_integer(), 49);
}

TEST(Vm, AnUnsharedArrayIsUpdatedInPlace) { expect_updates_in_place("vm"); }

TEST(Debug, AnUnsharedArrayIsUpdatedInPlace) { expect_updates_in_place("debug"); }

TEST(Vm, TailCallsNeedNoStack) {
  auto model = compile_vm(R"(
    type Turn { Left, Right }
    fn @left(%go_on: fn() -> bool[], %turn: Turn) -> Turn { return if %go_on() { @right(%go_on, Left) } else { %turn } }
    fn @right(%go_on: fn() -> bool[], %turn: Turn) -> Turn { return match %turn { _ => @left(%go_on, Right) } }
    fn @main(%go_on: fn() -> bool[]) { return @left(%go_on, Left) })");
  int64_t calls = 0, at_start = 0;
  Value last = run_with(*model, {make_function([&] {
    if (calls == 10) at_start = system_allocations;
    return ++calls < 1000000;
  })});
  EXPECT_EQ(last.constructor(), "Right");
  REQUIRE_COUNTED_ALLOCATIONS();
  EXPECT_EQ(system_allocations, at_start);
}

struct Tracked final : runtime::Object {
  explicit Tracked(int& alive) : alive(++alive) {}
  Tracked(const Tracked&) = delete;
  Tracked& operator=(const Tracked&) = delete;
  ~Tracked() override { --alive; }
  std::string_view type_name() const override { return "tracked"; }
  int& alive;
};

TEST(Vm, ValuesAreReleasedAtTheirLastUseAndAfterAnError) {
  int alive = 0;
  auto model = compile_vm(R"(type Thing {}
    fn @main(%make: fn() -> Thing, %count: fn() -> i64[], %c: bool[], %i: i64[]) {
      %unused = %make()
      (%a, %b) = @head(Cons((%make(), %make()), Nil))
      %kept = if %c { (%a, %count()) } else { (%make(), %count()) }
      take(i64[1]{0}, %i)
      return @array_get([%kept[1]], %i), %kept[0]
    })");
  Value make = make_function([&] { return Value::make<Tracked>(alive); });
  Value count = make_function([&] { return alive; });
  for (bool c : {true, false}) EXPECT_EQ(run_with(*model, {make, count, c, 0}).items()[0].to_integer(), 1);
  EXPECT_TRUE(
      error_of([&] { run_with(*model, {make, count, true, 5}); }).starts_with("index 5 is out of range"));
  EXPECT_EQ(alive, 0);
}

TEST(Vm, StraightLineCodeIsFusedAndItsWeightsArePackedOnce) {
  auto model = compile_vm(R"(fn @main(%x: f32[n, 64], %steps: i64[]) {
      %w = transpose(cast(iota(shape=[64, 64], axis=1), to=f32), order=[1, 0])
      %layer = fn(%h: f32[n, 64]) { return tanh(add(matmul(%h, %w), 1)) }
      return @iterate(%layer, %steps, %layer(%x))
    })");
  const runtime::Program& program = model->program();
  auto is_layer = [&](const runtime::Launch* launch) {
    return program.kernels[launch->kernel].ends_with("packed_matmul_add_tanh");
  };
  EXPECT_EQ(std::ranges::count_if(program.all_launches(), is_layer), 2);
  EXPECT_EQ(program.all_launches().size(), 4U);  // The counter's test and its step are the others.
  EXPECT_EQ(std::ranges::count_if(program.constants, [](const Bytes& c) { return c.view.size() > 8; }), 1);
}

TEST(Registry, TypedFunctionsCheckTheirArguments) {
  runtime::register_function("test.repeat", make_function([](const std::string& text, uint8_t times) {
                               return join(iota(0, times), "", [&](int64_t) { return text; });
                             }));
  Value repeat = runtime::get_function("test.repeat");
  EXPECT_EQ(repeat("ab", 3).text(), "ababab");
  EXPECT_EQ(error_of([&] { repeat(1.5, 3); }), "expected a string, but got the float 1.5");
  EXPECT_EQ(error_of([&] { repeat("ab", 256); }),
            "expected an integer in a narrower range, but got the integer 256");
  runtime::register_function("test.repeat", {}, /*replace=*/true);
  EXPECT_FALSE(contains(runtime::function_names(), "test.repeat"));
}

}  // namespace
}  // namespace ferrule::testing
