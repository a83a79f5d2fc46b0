#include "decoder.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace emulator {
namespace {

constexpr Type types[] = {
    {"pred", 'p', 1}, {"b8", 'b', 8},    {"b16", 'b', 16},  {"b32", 'b', 32},   {"b64", 'b', 64},
    {"u8", 'u', 8},   {"u16", 'u', 16},  {"u32", 'u', 32},  {"u64", 'u', 64},   {"s8", 's', 8},
    {"s16", 's', 16}, {"s32", 's', 32},  {"s64", 's', 64},  {"f32", 'f', 32},   {"f64", 'f', 64},
    {"f16", 'n', 16}, {"bf16", 'n', 16}, {"tf32", 'n', 32}, {"f16x2", 'n', 32}, {"bf16x2", 'n', 32},
};

std::vector<std::string_view> split_at_dots(std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size(); start += parts.back().size() + 1)
    parts.push_back(text.substr(start, text.find('.', start) - start));
  return parts;
}

void check_width(Register given, int bits, Fit fit) {
  if (given.bits == Register::any_width || given.bits == bits || (fit == Fit::OrWider && given.bits > bits))
    return;
  fail(Status::InvalidPtx, "a register of {} bits stands where one of {} is needed", given.bits, bits);
}

void check_writable(Register given) {
  if (!given.is_writable) fail(Status::InvalidPtx, "the destination cannot be written");
}

}  // namespace

std::optional<Type> find_type(std::string_view name) {
  const Type* found = std::ranges::find(types, name, &Type::name);
  return found == std::end(types) ? std::nullopt : std::optional(*found);
}

bool Decoder::take(std::string_view modifier) {
  auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::optional<int> Decoder::take_any(std::initializer_list<std::string_view> choices) {
  for (int i = 0; std::string_view choice : choices) {
    if (take(choice)) return i;
    ++i;
  }
  return std::nullopt;
}

int Decoder::require_any(std::initializer_list<std::string_view> choices) {
  if (auto chosen = take_any(choices)) return *chosen;
  fail(Status::InvalidPtx, "the instruction is known only with .{}",
       fmt::to_string(fmt::join(choices, " or .")));
}

Type Decoder::take_type() {
  std::optional<Type> last = modifiers_.empty() ? std::nullopt : find_type(modifiers_.back());
  if (!last) fail(Status::InvalidPtx, "a type is missing or unknown");
  modifiers_.pop_back();
  return *last;
}

void Decoder::refuse_type() const {
  fail(Status::InvalidPtx, "the instruction is unknown for .{}", type.name);
}

size_t Decoder::length_of_operand(size_t ahead) const {
  return ahead < operands_.size() ? operands_[ahead].registers.size() : 0;
}

const Operand& Decoder::next_operand(std::initializer_list<Operand::Form> forms) {
  if (operands_.empty()) fail(Status::InvalidPtx, "an operand is missing");
  const Operand& operand = operands_.front();
  if (std::ranges::count(forms, operand.form) == 0) fail(Status::InvalidPtx, "an operand has the wrong form");
  operands_ = operands_.subspan(1);
  return operand;
}

std::vector<Register> Decoder::sources(size_t count, int bits, Fit fit) {
  const std::vector<Register>& registers = next_operand({Operand::Plain, Operand::List}).registers;
  if (registers.size() != count)
    fail(Status::InvalidPtx, "an operand has {} registers, and should have {}", registers.size(), count);
  for (Register each : registers) check_width(each, bits, fit);
  return registers;
}

std::vector<Register> Decoder::destinations(size_t count, int bits, Fit fit) {
  std::vector<Register> registers = sources(count, bits, fit);
  std::ranges::for_each(registers, check_writable);
  return registers;
}

std::pair<Register, Register> Decoder::destination_and_predicate(int bits) {
  std::vector<Register> registers = next_operand({Operand::Plain, Operand::Pair}).registers;
  std::ranges::for_each(registers, check_writable);
  registers.resize(2, {Sink});
  check_width(registers[0], bits, Fit::Exact);
  check_width(registers[1], 1, Fit::Exact);
  return {registers[0], registers[1]};
}

Predicate Decoder::predicate() {
  const Operand& operand = next_operand({Operand::Plain, Operand::Negated});
  check_width(operand.registers[0], 1, Fit::Exact);
  return {operand.registers[0], operand.form == Operand::Negated};
}

Address Decoder::address(Space space) {
  const Operand& operand = next_operand({Operand::Memory});
  check_width(operand.registers[0], space == Space::Generic || space == Space::Global ? 64 : 32,
              Fit::OrWider);
  return {space, operand.registers[0], operand.offset};
}

void Decoder::then(Action action) {
  if (!instruction.action) {
    instruction.action = std::move(action);
    return;
  }
  instruction.action = [first = std::move(instruction.action), second = std::move(action)](Warp& warp,
                                                                                           Lanes lanes) {
    first(warp, lanes);
    second(warp, lanes);
  };
}

Instruction Decoder::finish() && {
  if (!modifiers_.empty()) fail(Status::InvalidPtx, "the modifier .{} is unknown here", modifiers_[0]);
  if (!operands_.empty()) fail(Status::InvalidPtx, "there are too many operands");
  if (!instruction.action) instruction.action = [](Warp&, Lanes) {};
  return std::move(instruction);
}

Instruction decode(std::string_view mnemonic, std::span<const Operand> operands) {
  std::vector<std::string_view> parts = split_at_dots(mnemonic);
  char kind = find_type(parts.back()).value_or(Type()).kind;
  for (Opcodes table : {integer_opcodes(), float_opcodes(), comparison_opcodes(), conversion_opcodes(),
                        transfer_opcodes(), control_opcodes(), matrix_opcodes(), warpgroup_opcodes()}) {
    for (const Opcode& row : table) {
      bool is_typed = !row.kinds.empty();
      if (row.name != parts[0] || (is_typed && row.kinds.find(kind) == std::string_view::npos)) continue;
      Decoder decoder({parts.begin() + 1, parts.end()}, operands);
      if (is_typed) decoder.type = decoder.take_type();
      row.decode(decoder);
      return std::move(decoder).finish();
    }
  }
  fail(Status::InvalidPtx, "the instruction is unknown");
}

}  // namespace emulator
