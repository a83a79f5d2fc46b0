// The runtime as a deployed program sees it. The `ferrule` on the path compiles the models.

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>

#include "ferrule/function.h"
#include "ferrule/model.h"

namespace ferrule {
namespace {

using Floats = std::vector<float>;
using Sizes = std::vector<int64_t>;

/// A `.frl` file that lasts as long as this does.
class Compiled {
 public:
  explicit Compiled(const std::string& text) {
    EXPECT_NE(mkdtemp(folder_.data()), nullptr);
    std::ofstream(folder_ + "/m.txt") << "ferrule 1 use prelude " << text;
    EXPECT_EQ(std::system(("cd '" + folder_ + "' && ferrule compile m.txt --no-cache").c_str()), 0);
  }
  Compiled(const Compiled&) = delete;
  Compiled& operator=(const Compiled&) = delete;
  ~Compiled() { std::filesystem::remove_all(folder_); }

  std::string path() const { return folder_ + "/m.frl"; }

 private:
  std::string folder_ = testing::TempDir() + "ferrule-XXXXXX";
};

Floats floats_of(const TensorView& tensor) {
  return {tensor.data<float>(), tensor.data<float>() + tensor.size()};
}

template <class Body>
void expect_failure(ferrule_status status, const char* words, const Body& body) {
  try {
    body();
    ADD_FAILURE() << "no failure with " << words;
  } catch (const Failure& failure) {
    EXPECT_EQ(failure.status(), status) << failure.what();
    EXPECT_NE(std::string(failure.what()).find(words), std::string::npos) << failure.what();
  }
}

template <class Body>
void on_many_threads(const Body& body) {
  std::vector<std::jthread> threads(6);
  for (int i = 0; std::jthread & thread : threads) thread = std::jthread(body, i++);
}

const Compiled& lookup() {
  static const Compiled file(R"(
    fn @main(%table: f32[n, 2], %at: i64[]) as "row", "same", "total" {
      return take(%table, %at, axis=0), %table, sum(%table)
    })");
  return file;
}

TEST(CApi, DescribesItsPorts) {
  Model model(lookup().path());
  ASSERT_EQ(model.inputs().size(), 2U);
  ferrule_port table = model.inputs()[0];
  EXPECT_STREQ(table.name, "table");
  EXPECT_STREQ(table.type, "f32[n, 2]");
  EXPECT_EQ(table.dtype, FERRULE_F32);
  EXPECT_EQ(Sizes(table.shape, table.shape + table.rank), (Sizes{-1, 2}));
  EXPECT_STREQ(model.outputs().at(2).name, "total");
  EXPECT_EQ(ferrule_dtype_size(model.inputs()[1].dtype), 8U);
}

TEST(CApi, ResultsOutliveTheModelAndTheInputs) {
  Floats table = {1, 2, 3, 4, 5, 6};
  int64_t at = -1;
  Results results = Model(lookup().path()).run({{table.data(), {3, 2}}, {&at, {}}});
  table.assign(6, 0);
  EXPECT_EQ(floats_of(results[0]), (Floats{5, 6}));
  EXPECT_EQ(floats_of(results[1]), (Floats{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(floats_of(results[2]), Floats{21});
}

TEST(CApi, AnInputThatBytecodeHandsBackIsCopied) {
  Compiled file("fn @main(%x: f32[2], %flip: bool[]) { return if %flip { neg(%x) } else { %x } }");
  Floats x = {1, 2};
  bool flip = false;
  Results results = Model(file.path()).run({{x.data(), {2}}, {&flip, {}}});
  x.assign(2, 0);
  EXPECT_EQ(floats_of(results[0]), (Floats{1, 2}));
}

TEST(CApi, FillsTheCallersArrays) {
  Model model(lookup().path());
  Floats table = {1, 2, 3, 4}, row(2), same(4), total(1);
  int64_t at = 1;
  auto run = [&](const Sizes& row_shape) {
    model.run_into({{table.data(), {2, 2}}, {&at, {}}},
                   {{row.data(), row_shape}, {same.data(), {2, 2}}, {total.data(), {}}});
  };
  run({2});
  EXPECT_EQ(row, (Floats{3, 4}));
  EXPECT_EQ(same, table);
  EXPECT_EQ(total[0], 10);
  expect_failure(FERRULE_ERROR_VALUE, "\"row\"", [&] { run({1}); });
}

TEST(CApi, EachMistakeHasItsStatusAndMessage) {
  Model model(lookup().path());
  Floats table(6);
  int64_t at = 3;
  auto run = [&](const TensorView& first) { return [&, first] { model.run({first, {&at, {}}}); }; };
  expect_failure(FERRULE_ERROR_INDEX, "out of range", run({table.data(), {3, 2}}));
  expect_failure(FERRULE_ERROR_VALUE, "has shape [2, 3]", run({table.data(), {2, 3}}));
  expect_failure(FERRULE_ERROR_VALUE, "no tensor has the shape", run({table.data(), {-3, 2}}));
  expect_failure(FERRULE_ERROR_VALUE, "data is null", run({nullptr, FERRULE_F32, {3, 2}}));
  expect_failure(FERRULE_ERROR_VALUE, "not aligned",
                 run({reinterpret_cast<char*>(table.data()) + 1, FERRULE_F32, {1, 2}}));
  expect_failure(FERRULE_ERROR_TYPE, "dtype int32", run({table.data(), FERRULE_I32, {3, 2}}));
  expect_failure(FERRULE_ERROR_TYPE, "\"table\"", run({}));
  expect_failure(FERRULE_ERROR_TYPE, "has 2 inputs", [&] { model.run({}); });
  expect_failure(FERRULE_ERROR_FILE, "absent.frl", [] { Model("absent.frl"); });
  expect_failure(FERRULE_ERROR_FORMAT, "not a compiled", [] { Model("/proc/self/exe"); });
  expect_failure(FERRULE_ERROR_VALUE, "threads", [] { Model(lookup().path(), -1); });
  expect_failure(FERRULE_ERROR_VALUE, "flags", [] { Model(lookup().path(), 1, 4); });

  ferrule_results* results = nullptr;
  EXPECT_EQ(ferrule_run(nullptr, nullptr, 0, &results), FERRULE_ERROR_VALUE);
  EXPECT_EQ(ferrule_load(nullptr, 0, 0, nullptr), FERRULE_ERROR_VALUE);
  EXPECT_EQ(ferrule_result(results, 0), nullptr);
  EXPECT_EQ(ferrule_input(nullptr, 0), nullptr);
}

TEST(CApi, LoadsFromMemoryThatIsThenFreed) {
  Compiled file("fn @main(%x: f32[2]) { return add(%x, f32[2]{10, 20}) }");
  std::string bytes(std::istreambuf_iterator<char>(std::ifstream(file.path()).rdbuf()), {});
  ferrule_model* model = nullptr;
  EXPECT_EQ(ferrule_load_memory(bytes.data(), bytes.size() - 1, 1, 0, &model), FERRULE_ERROR_FORMAT);
  EXPECT_EQ(ferrule_load_memory(bytes.data(), SIZE_MAX, 1, 0, &model),
            FERRULE_ERROR_MEMORY);  // A failed ftell.
  ASSERT_EQ(ferrule_load_memory(bytes.data(), bytes.size(), 1, 0, &model), FERRULE_OK);
  bytes.assign(bytes.size(), 0);
  Floats x = {1, 2}, y(2);
  int64_t size = 2;
  ferrule_tensor input{x.data(), FERRULE_F32, 1, &size}, output{y.data(), FERRULE_F32, 1, &size};
  EXPECT_EQ(ferrule_run_into(model, &input, 1, &output, 1), FERRULE_OK);
  EXPECT_EQ(y, (Floats{11, 22}));
  ferrule_model_free(model);
}

TEST(CApi, OnlyAMappedModelKeepsItsFilesPages) {
  Compiled file("fn @main(%x: f32[2]) { return add(%x, f32[2]{10, 20}) }");
  for (uint32_t flags : {0U, FERRULE_SKIP_WEIGHT_CHECKS, FERRULE_MAP_WEIGHTS}) {
    Model model(file.path(), 1, flags);
    std::string mappings(std::istreambuf_iterator<char>(std::ifstream("/proc/self/maps").rdbuf()), {});
    EXPECT_EQ(mappings.find("/m.frl") != std::string::npos, flags == FERRULE_MAP_WEIGHTS);
    Floats x = {1, 2};
    EXPECT_EQ(floats_of(model.run({{x.data(), {2}}})[0]), (Floats{11, 22}));
  }
}

TEST(Threads, ShareOneModelAndThePool) {
  Compiled file(
      "fn @main(%x: f32[n, 256]) { return sum(matmul(%x, transpose(%x, order=[1, 0])), axis=[1]) }");
  Model model(file.path(), 3);
  on_many_threads([&](int thread) {
    for (int64_t round = 0; round < 40; ++round) {
      int64_t rows = 1 + (round * 37 + thread) % 150;
      Floats x(rows * 256, static_cast<float>(thread));
      EXPECT_EQ(floats_of(model.run({{x.data(), {rows, 256}}})[0]),
                Floats(rows, static_cast<float>(rows * thread * thread * 256)));
      std::string own = "[" + std::to_string(thread) + "]";
      expect_failure(FERRULE_ERROR_VALUE, own.c_str(), [&] { model.run({{x.data(), {thread}}}); });
    }
  });
}

TEST(Threads, RunBytecodeWhileOthersLoadAndRegister) {
  Compiled file(R"(fn @main(%n: i64[]) {
    %total = ref(0)
    @map(fn(%i) { return write(%total, add(read(%total), extern("test.twice", fn(i64[]) -> i64[])(%i))) }, @range(0, %n))
    return read(%total), broadcast(%n, shape=[500])
  })");
  auto twice = [] { return runtime::make_function([](int64_t i) { return 2 * i; }); };
  runtime::register_function("test.twice", twice());
  Model shared(file.path());
  std::vector<std::vector<Results>> kept(6);  // Freed by a thread that did not make them.
  on_many_threads([&](int thread) {
    for (int64_t n = 1; n < 30; ++n) {
      runtime::register_function("test.twice", twice(), /*replace=*/true);
      Results results = (thread % 2 == 0 ? shared : Model(file.path())).run({{&n, {}}});
      EXPECT_EQ(*results[0].data<int64_t>(), n * (n - 1));
      kept[thread].push_back(results);
    }
  });
}

TEST(Threads, ShareAReference) {
  Compiled file(R"(fn @main(%seed: i64[]) {
    %cell = ref(broadcast(%seed, shape=[300]))
    return extern("test.spread", fn(fn(i64[]) -> i64[]) -> i64[])(fn(%i) {
      write(%cell, broadcast(%i, shape=[300]))
      return floormod(sum(read(%cell)), 300)
    })
  })");
  runtime::register_function("test.spread", runtime::make_function([](const runtime::Value& swap) {
                               std::atomic<int64_t> torn = 0;
                               on_many_threads([&](int thread) {
                                 for (int round = 0; round < 200; ++round)
                                   torn += swap(thread * round).to_integer();
                               });
                               return torn.load();
                             }));
  int64_t seed = 0;
  EXPECT_EQ(*Model(file.path()).run({{&seed, {}}})[0].data<int64_t>(), 0);
}

}  // namespace
}  // namespace ferrule
