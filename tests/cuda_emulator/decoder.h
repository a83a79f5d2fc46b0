// Turns an instruction's mnemonic and operands into a closure. The instructions themselves are rows of the
// tables in instructions/.

#pragma once

#include <span>
#include <string_view>
#include <utility>

#include "warp.h"

namespace emulator {

struct Type {
  std::string_view name;
  /// One of the letters b, u, s, f and p, as the name begins. It is n for the narrow floats and their pairs.
  char kind = 0;
  int bits = 0;
};

std::optional<Type> find_type(std::string_view name);

struct Operand {
  /// As in `a`, `!a`, `a|b`, `{a, b}` and `[a+4]`.
  enum Form : uint8_t { Plain, Negated, Pair, List, Memory };

  Form form;
  std::vector<Register> registers;
  uint64_t offset = 0;
};

/// Most instructions need a register of exactly their type's width. Loads, stores and conversions take a
/// wider one.
enum class Fit : uint8_t { Exact, OrWider };

/// Hands out an instruction's modifiers by name, and its operands in order. Whatever nobody takes is a fault,
/// so that no modifier is ever ignored by accident.
class Decoder {
 public:
  Decoder(std::vector<std::string_view> modifiers, std::span<const Operand> operands)
      : modifiers_(std::move(modifiers)), operands_(operands) {}

  bool take(std::string_view modifier);
  /// The position among the choices of the one that is there.
  std::optional<int> take_any(std::initializer_list<std::string_view> choices);
  int require_any(std::initializer_list<std::string_view> choices);
  void require(std::string_view modifier) { require_any({modifier}); }
  /// Takes the last modifier.
  Type take_type();

  /// The number of registers in an operand that is still to come, or 0 if there is none.
  size_t length_of_operand(size_t ahead) const;
  Register source(int bits, Fit fit = Fit::Exact) { return sources(1, bits, fit)[0]; }
  Register destination(int bits, Fit fit = Fit::Exact) { return destinations(1, bits, fit)[0]; }
  std::vector<Register> sources(size_t count, int bits, Fit fit = Fit::Exact);
  std::vector<Register> destinations(size_t count, int bits, Fit fit = Fit::Exact);
  /// `d|p` or `d`. Without a predicate, the second is the sink.
  std::pair<Register, Register> destination_and_predicate(int bits);
  Predicate predicate();
  Address address(Space space);

  /// Adds to what the instruction does.
  void then(Action action);

  /// Sets `result` to `function(operands...)` in each lane. Lanes that are not active compute it too, so that
  /// the loop is vectorised, and so it must be harmless for any arguments.
  template <class... Parameters, class Function, class... Registers>
  void compute(Function function, Register result, Registers... operands) {
    then([=](Warp& warp, Lanes lanes) {
      Values results;
      for (int lane = 0; lane < warp_size; ++lane)
        results[lane] = to_bits(function(from_bits<Parameters>(warp[operands][lane])...));
      warp.write(result, results, lanes);
    });
  }

  /// The same for all the operands, whose widths are those in the function's signature.
  template <class Function>
  void lanewise(Function function) {
    lanewise(function, &Function::operator());
  }

  /// The same for a template, with whichever of the types is as wide as the instruction's.
  template <class... Types, class Function>
  void by_width(Function function) {
    with_type<Types...>([&]<class T>(T) { lanewise(function, &Function::template operator()<T>); });
  }

  /// Calls `use` with a value of whichever of the types is as wide as the instruction's.
  template <class... Types, class Use>
  void with_type(Use use) {
    if (!((type.bits == bits_in<Types> && (use(Types()), true)) || ...)) refuse_type();
  }

  [[noreturn]] void refuse_type() const;
  Instruction finish() &&;

  /// From the last modifier, if the instruction's row names kinds of type.
  Type type;
  Instruction instruction;

 private:
  template <class Function, class Result, class... Parameters>
  void lanewise(Function function, Result (Function::*)(Parameters...) const) {
    Register result = destination(bits_in<Result>);
    // Braces evaluate in order.
    std::array operands{source(bits_in<Parameters>)...};
    std::apply([&](auto... each) { compute<Parameters...>(function, result, each...); }, operands);
  }

  const Operand& next_operand(std::initializer_list<Operand::Form> forms);

  std::vector<std::string_view> modifiers_;
  std::span<const Operand> operands_;
};

struct Opcode {
  std::string_view name;
  /// The kinds of type for which this row serves, or none if the instruction does not end in a type.
  std::string_view kinds;
  void (*decode)(Decoder&);
};

using Opcodes = std::span<const Opcode>;
Opcodes integer_opcodes();
Opcodes float_opcodes();
Opcodes comparison_opcodes();
Opcodes conversion_opcodes();
Opcodes transfer_opcodes();
Opcodes control_opcodes();
Opcodes matrix_opcodes();
Opcodes warpgroup_opcodes();

Instruction decode(std::string_view mnemonic, std::span<const Operand> operands);

}  // namespace emulator
