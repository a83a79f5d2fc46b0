#include "support/cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace ferrule {

#if defined(__x86_64__)

std::string host_architecture() { return "x86_64"; }

const std::vector<std::string>& host_features() {
  static const std::vector<std::string> features = [] {
    std::vector<std::string> found;
    // The builtin also asks whether the system saves the registers. It takes only literals.
#define FERRULE_DETECT(name) \
  if (__builtin_cpu_supports(name)) found.emplace_back(name)
    FERRULE_DETECT("sse4.2");
    FERRULE_DETECT("popcnt");
    FERRULE_DETECT("avx");
    FERRULE_DETECT("avx2");
    FERRULE_DETECT("fma");
    FERRULE_DETECT("bmi");
    FERRULE_DETECT("bmi2");
    FERRULE_DETECT("avx512f");
    FERRULE_DETECT("avx512bw");
    FERRULE_DETECT("avx512dq");
    FERRULE_DETECT("avx512vl");
    FERRULE_DETECT("avx512vnni");
    FERRULE_DETECT("avxvnni");
#undef FERRULE_DETECT
    unsigned a = 0, b = 0, c = 0, d = 0;
    if (__builtin_cpu_supports("avx") && __get_cpuid(1, &a, &b, &c, &d) != 0 && (c & bit_F16C) != 0) {
      found.emplace_back("f16c");
    }
    return found;
  }();
  return features;
}

#elif defined(__aarch64__)

std::string host_architecture() { return "aarch64"; }

const std::vector<std::string>& host_features() {
  static const std::vector<std::string> features = [] {
    std::vector<std::string> found = {"neon"};
    if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) found.emplace_back("dotprod");
    return found;
  }();
  return features;
}

#else
#error "Ferrule runs on x86-64 and AArch64"
#endif

}  // namespace ferrule
