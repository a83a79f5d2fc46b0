#include "codegen/batch.h"

#include <atomic>
#include <future>

#include "loop/passes.h"

namespace ferrule::codegen {

std::vector<std::string> compile_batch(std::vector<loop::Kernel>& kernels, const Target& target, int threads,
                                       const std::function<KernelCompiler()>& make_compiler,
                                       const OnProgress& on_progress) {
  if (kernels.empty()) return {};
  std::vector<std::string> results(kernels.size());
  std::atomic<size_t> next = 0, done = 0;
  auto work = [&](bool reports) {
    try {
      KernelCompiler compile = make_compiler();
      for (size_t i = next++; i < kernels.size(); i = next++) {
        loop::lower_half_floats(kernels[i], target);
        loop::expand_math(kernels[i]);
        results[i] = compile(kernels[i]);
        ++done;
        if (reports) on_progress(done);
      }
    } catch (...) {
      next = kernels.size();
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(threads, kernels.size() / 2))
    helpers.push_back(std::async(std::launch::async, work, false));
  work(true);
  for (std::future<void>& helper : helpers) helper.get();
  return results;
}

}  // namespace ferrule::codegen
