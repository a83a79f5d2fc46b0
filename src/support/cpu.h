#pragma once

#include <string>
#include <vector>

namespace ferrule {

/// `x86_64` or `aarch64`.
std::string host_architecture();

/// The instruction set extensions that this CPU has and that kernels may use, by LLVM's names.
const std::vector<std::string>& host_features();

}  // namespace ferrule
