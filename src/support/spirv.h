#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

/// A compute shader in SPIR-V, taken apart so that the compiler and the loader can inspect and amend it.
class SpirvModule {
 public:
  /// Those that a Vulkan device may lack.
  enum class Capability : uint16_t {
    Float64 = 10,
    Int16 = 22,
    Int8 = 39,
    GroupNonUniformShuffle = 65,
    StorageBuffer16BitAccess = 4433,
    StorageBuffer8BitAccess = 4448,
    SignedZeroInfNanPreserve = 4466,
  };

  /// A kernel's code is one or more modules that do the same, end to end, with the fastest first.
  static std::vector<SpirvModule> split(std::string_view code);

  std::vector<uint32_t> words() const;
  std::string bytes() const;

  bool declares(Capability capability) const;
  bool has_floats(uint32_t bits) const;

  /// Asks for exact NaN, infinities and signed zeros, in each width of float that the module has.
  void preserve_special_floats();
  /// Makes each read of the built-in `SubgroupSize` give `size`.
  void replace_subgroup_size(uint32_t size);

 private:
  enum class Opcode : uint16_t;
  struct Instruction {
    Opcode opcode;
    std::vector<uint32_t> operands;
    bool operator==(const Instruction&) const = default;
  };

  /// The first of its kind whose operands after the first are `rest`, or null.
  const Instruction* find(Opcode opcode, const std::vector<uint32_t>& rest) const;
  /// Puts `added` before the first instruction of a kind, unless the module has it already.
  void add_before(Opcode opcode, const Instruction& added);

  std::vector<uint32_t> header_;
  std::vector<Instruction> instructions_;
};

}  // namespace ferrule
