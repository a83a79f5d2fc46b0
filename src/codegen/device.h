#pragma once

#include "codegen/batch.h"
#include "target/target.h"

namespace ferrule::codegen {

struct DeviceCode {
  std::string name;
  std::string code;  ///< PTX or SPIR-V.
  int threads = 1;
  int64_t shared_bytes = 0;
};

/// It needs no driver and no GPU.
std::vector<DeviceCode> compile_for_device(const std::vector<loop::Kernel>& kernels, const Target& target,
                                           int threads, const OnProgress& on_progress);

}  // namespace ferrule::codegen
