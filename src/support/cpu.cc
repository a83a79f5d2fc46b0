#include "support/cpu.h"

#include "support/cpu_features.h"

namespace ferrule {

std::string host_architecture() { return FERRULE_ARCHITECTURE; }

const std::vector<std::string>& host_features() {
  static const std::vector<std::string> features = [] {
    std::vector<std::string> found;
    for (const CpuFeature& feature : cpu_features) {
      if (is_present(&feature)) found.emplace_back(feature.name);
    }
    return found;
  }();
  return features;
}

}  // namespace ferrule
