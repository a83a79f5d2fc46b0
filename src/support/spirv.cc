#include "support/spirv.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "support/error.h"

namespace ferrule {
namespace {

constexpr uint32_t spirv_magic = 0x07230203;
constexpr size_t spirv_header_words = 5, spirv_next_id = 3;

Error malformed_spirv() { return Error(ErrorKind::Format, "a kernel's code is not valid SPIR-V"); }

}  // namespace

// NOLINTNEXTLINE(performance-enum-size): it also holds the opcodes that have no name here.
enum class SpirvModule::Opcode : uint16_t {
  EntryPoint = 15,
  ExecutionMode = 16,
  Capability = 17,
  TypeFloat = 22,
  Constant = 43,
  Function = 54,
  Load = 61,
  Decorate = 71,
  CopyObject = 83,
};

std::vector<SpirvModule> SpirvModule::split(std::string_view code) {
  std::vector<uint32_t> words(code.size() / sizeof(uint32_t));
  if (words.empty()) throw malformed_spirv();
  std::memcpy(words.data(), code.data(), words.size() * sizeof(uint32_t));
  if (words[0] != spirv_magic) throw malformed_spirv();

  std::vector<SpirvModule> modules;
  for (std::span<const uint32_t> rest = words; !rest.empty();) {
    bool is_header = rest[0] == spirv_magic;  // No instruction starts with that word.
    size_t length = is_header ? spirv_header_words : rest[0] >> 16;
    if (length == 0 || length > rest.size()) throw malformed_spirv();
    std::span<const uint32_t> own = rest.first(length);
    if (is_header) {
      modules.emplace_back().header_.assign(own.begin(), own.end());
    } else {
      modules.back().instructions_.push_back(
          {static_cast<Opcode>(own[0] & 0xFFFF), {own.begin() + 1, own.end()}});
    }
    rest = rest.subspan(length);
  }
  return modules;
}

std::vector<uint32_t> SpirvModule::words() const {
  std::vector<uint32_t> all = header_;
  for (const auto& [opcode, operands] : instructions_) {
    all.push_back(static_cast<uint32_t>(operands.size() + 1) << 16 | static_cast<uint32_t>(opcode));
    all.insert(all.end(), operands.begin(), operands.end());
  }
  return all;
}

std::string SpirvModule::bytes() const {
  std::vector<uint32_t> all = words();
  return {reinterpret_cast<const char*>(all.data()), all.size() * sizeof(uint32_t)};
}

bool SpirvModule::declares(Capability capability) const {
  return std::ranges::count(instructions_,
                            Instruction{Opcode::Capability, {static_cast<uint32_t>(capability)}}) > 0;
}

bool SpirvModule::has_floats(uint32_t bits) const { return find(Opcode::TypeFloat, {bits}) != nullptr; }

void SpirvModule::preserve_special_floats() {
  constexpr uint32_t preserving_mode = 4461;
  auto entry = std::ranges::find(instructions_, Opcode::EntryPoint, &Instruction::opcode);
  if (entry == instructions_.end() || entry->operands.size() < 2) throw malformed_spirv();
  uint32_t function = entry->operands[1];
  for (uint32_t bits : {16U, 32U, 64U}) {
    if (!has_floats(bits)) continue;
    add_before(Opcode::Capability,
               {Opcode::Capability, {static_cast<uint32_t>(Capability::SignedZeroInfNanPreserve)}});
    add_before(Opcode::ExecutionMode, {Opcode::ExecutionMode, {function, preserving_mode, bits}});
  }
}

void SpirvModule::replace_subgroup_size(uint32_t size) {
  constexpr uint32_t built_in = 11, subgroup_size = 36;
  const Instruction* decoration = find(Opcode::Decorate, {built_in, subgroup_size});
  if (decoration == nullptr) return;
  uint32_t variable = decoration->operands[0], constant = header_[spirv_next_id]++, type = 0;
  for (Instruction& read : instructions_) {
    if (read.opcode != Opcode::Load || read.operands.size() < 3 || read.operands[2] != variable) continue;
    type = read.operands[0];
    read = {Opcode::CopyObject, {type, read.operands[1], constant}};
  }
  if (type != 0) add_before(Opcode::Function, {Opcode::Constant, {type, constant, size}});
}

const SpirvModule::Instruction* SpirvModule::find(Opcode opcode, const std::vector<uint32_t>& rest) const {
  auto found = std::ranges::find_if(instructions_, [&](const Instruction& own) {
    return own.opcode == opcode && !own.operands.empty() &&
           std::ranges::equal(std::span(own.operands).subspan(1), rest);
  });
  return found != instructions_.end() ? &*found : nullptr;
}

void SpirvModule::add_before(Opcode opcode, const Instruction& added) {
  if (std::ranges::count(instructions_, added) == 0)
    instructions_.insert(std::ranges::find(instructions_, opcode, &Instruction::opcode), added);
}

}  // namespace ferrule
