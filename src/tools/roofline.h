#pragma once

#include <map>
#include <optional>

#include "runtime/library.h"

namespace ferrule::tools {

/// What this machine's CPU can do at best on some threads, measured when first asked.
class Roofline {
 public:
  explicit Roofline(int threads);

  /// For independent f32 multiply-adds in registers, at two each.
  double flops_per_second();
  /// For reading `footprint` bytes over and over, from whichever cache or memory holds that many.
  double bytes_per_second(double footprint);

  /// Does a few milliseconds of those multiply-adds, and gives their number of flops. For a benchmark that
  /// takes turns with them.
  double multiply() const;

 private:
  int threads_;
  int64_t flops_per_step_ = 0;
  std::optional<runtime::Library> library_;
  std::optional<double> flops_per_second_;
  std::map<int64_t, double> bytes_per_second_;
};

}  // namespace ferrule::tools
