#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/dtype.h"

namespace ferrule {

inline constexpr int64_t cache_line = 64;  ///< In bytes.

/// What a machine offers. Kernel generators read only the figures; the back end reads only the names.
struct Target {
  std::string name;

  std::string architecture;           ///< `x86_64` or `aarch64`.
  std::vector<std::string> features;  ///< Extensions that the code may use, by LLVM's names.
  std::string tune;                   ///< The CPU to schedule for: LLVM's name for it, or `host`.

  int vector_bytes = 16;
  int vector_registers = 16;
  int fma_ports = 2, fma_latency = 4;
  double loads_in_a_cycle = 2;   ///< Of vectors, while the FMA units are busy.
  int64_t l2_bytes = 512 << 10;  ///< The largest cache that a core has to itself.
  /// The small integers of which one lane can multiply several pairs and add them up. Unknown if there are
  /// none.
  DType dot_left = DType::Unknown, dot_right = DType::Unknown;
  bool dots_bf16 = false;  ///< Whether a lane can add two products of bf16 to an f32.
  /// Whether one instruction takes two rows by two columns of bytes or of bf16, at twice the rate of those.
  bool dots_squares = false;
  /// Whether one instruction multiplies two small matrices of bytes or of bf16, as with AMX.
  bool has_matrix_unit = false;

  /// `cuda` or `vulkan`, and empty for a CPU. The CPU above then only works out sizes.
  std::string device;
  int compute_capability = 0;  ///< The oldest that CUDA code runs on, such as 80.
  int block_threads = 1024;
  int64_t shared_bytes = 0;  ///< For one block of threads.
  /// Whether a model also gets kernels that only compute capability 9.0 can run.
  bool serves_hopper = false;
  bool uses_tf32 = false;  ///< Whether tensor cores may round the factors of an f32 product to 11 bits.

  /// Divides the sizes at which kernels change their ways. It is 1 on every real machine.
  int64_t shrinkage = 1;

  bool is_gpu() const { return !device.empty(); }
  bool has_tensor_cores() const { return compute_capability >= 80; }
  /// Whether its CPU has instructions that convert between f16 and f32.
  bool converts_f16() const;
  /// Whether a lane can add two products of i16.
  bool dots_shorts() const { return dot_left == DType::I16 || dot_left == DType::U8; }
  /// Whether products of bytes can only be added in pairs, which saturate at 16 bits.
  bool adds_byte_pairs() const { return dot_left == DType::I16; }
  int lanes(DType dtype) const { return vector_bytes / std::max(byte_size(dtype), 4); }
  /// What counts as large here, if `size` does on a real machine.
  int64_t large(int64_t size) const { return std::max<int64_t>(size / shrinkage, 1); }

  /// `cpu` is this machine. `x86-64-v2`, `x86-64-v3`, `x86-64-v4` and `aarch64` are classes of machines,
  /// as are `x86-64-v4+vnni`, `x86-64-v4+bf16`, `x86-64-v4+amx`, `aarch64+dotprod`, `aarch64+bf16` and
  /// `aarch64+i8mm`. `cuda`, `cuda+tf32`, `cuda-sm80`, `cuda-sm70` and `vulkan` are classes of GPUs.
  /// `A/tiles=B` takes B's figures and A's instructions, which lets one machine test every tiling.
  /// `A/tiny` has a tiny cache and finds everything large, so small tests reach what only large models would.
  static Target named(std::string_view name);
};

/// For help and messages.
inline constexpr const char* target_names =
    "cpu (this machine), x86-64-v2, x86-64-v3, x86-64-v4, x86-64-v4+vnni, x86-64-v4+bf16, x86-64-v4+amx, "
    "aarch64, aarch64+dotprod, aarch64+bf16, aarch64+i8mm, cuda, cuda+tf32, cuda-sm80, cuda-sm70 and vulkan";

/// Every field, so two targets with the same text get the same code on this machine.
std::string to_string(const Target& target);

}  // namespace ferrule
