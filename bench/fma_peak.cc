// Prints the GFLOP/s that independent f32 FMAs reach on N threads: the ceiling for any kernel here.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

namespace {

#ifdef __AVX512F__
constexpr int lanes = 16;
#elif defined(__AVX__)
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif
using Vector = float __attribute__((vector_size(lanes * sizeof(float))));

constexpr int chains = lanes == 8 ? 12 : 24;
constexpr int steps = 20'000'000;

void spin(float start) {
  std::array<Vector, chains> sums{};
  Vector factor = Vector{} + start;
  for (int i = 0; i < chains; ++i) sums[i] += static_cast<float>(i);
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  [[maybe_unused]] volatile float sink = 0;
  for (const Vector& sum : sums) sink = sum[0];
}

}  // namespace

int main(int argc, char** argv) {
  int count = argc > 1 ? std::stoi(argv[1]) : 1;
  double best = 0;
  for (int attempt = 0; attempt < 15; ++attempt) {
    auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> threads(count);
    for (std::jthread& thread : threads) thread = std::jthread(spin, 0.5F / static_cast<float>(argc));
    threads.clear();
    std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2e-9 * lanes * chains * steps * count / seconds.count());
  }
  std::printf("%.1f\n", best);
}
