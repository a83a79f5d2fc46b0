// classify.c, with the C++ wrapper.

#include <ferrule/model.h>

#include <algorithm>
#include <cstdio>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: classify_cpp MODEL.frl < EXAMPLE");
  ferrule::Model model(argv[1]);
  ferrule_port port = model.inputs().at(0);
  std::vector<int64_t> shape(port.shape, port.shape + std::max(port.rank, 0));
  std::replace(shape.begin(), shape.end(), int64_t{-1}, int64_t{1});

  std::vector<float> example(ferrule::TensorView(nullptr, FERRULE_F32, shape).size());
  if (std::fread(example.data(), sizeof(float), example.size(), stdin) != example.size())
    throw std::runtime_error("the example is too short");

  ferrule::Results results = model.run({{example.data(), shape}});
  if (results[0].size() == 0) throw std::runtime_error("the model gives no scores");
  const auto* scores = results[0].data<float>();
  const float* best = std::max_element(scores, scores + results[0].size());
  std::printf("class %td, score %g\n", best - scores, *best);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
