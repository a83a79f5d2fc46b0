#pragma once

// The virtual machine's code. The names of the fields, and the numbers of the opcodes, are part of the
// file format.
//
// Jumps only go forward: a loop is a tail call. Register 0 of a routine holds the closure being run, and
// its arguments follow. A register is emptied as soon as its value is dead, so that an object's count says
// whether anyone can still see it.

#include "runtime/signature.h"

namespace ferrule::runtime {

enum class Opcode : uint8_t {
  // These take over their operands.
  Move = 0,
  Return = 1,
  Call = 2,      ///< Routine `index`, or if that is -1, the function that is the first operand.
  TailCall = 3,  ///< The same, in place of this routine.
  Closure = 4,   ///< Routine `index`, capturing the operands.
  Tuple = 5,
  Array = 6,
  Construct = 7,  ///< With constructor `index`.
  RefNew = 8,
  RefWrite = 9,
  Narrow = 10,  ///< Admits a value to port `index`. Further operands and results are its symbols, in order.

  // These only look at them.
  Literal = 11,  ///< Tensor `index`.
  Extern = 12,   ///< The function registered under name `index`.
  Capture = 13,  ///< Captured value `index` of a closure.
  Unpack = 14,   ///< The items of a tuple.
  Test = 15,     ///< The fields, if constructor `index` made the operand. Otherwise goes to `target`.
  Branch = 16,   ///< Goes to `target` if the operand is false.
  Jump = 17,
  RefRead = 18,
  Region = 19,   ///< Runs region `index`. The operands are its tensors and then its symbols.
  NoMatch = 20,  ///< Fails: no clause of a partial match fits the operand.
};

constexpr bool takes_operands(Opcode opcode) { return opcode <= Opcode::Narrow; }
constexpr bool falls_through(Opcode opcode) {
  return opcode != Opcode::Return && opcode != Opcode::TailCall && opcode != Opcode::Jump &&
         opcode != Opcode::NoMatch;
}

using Register = int32_t;

struct Operand {
  Register from = 0;
  bool moves =
      false;  ///< This is the register's last use. An instruction that takes its operands empties it.
  static void fields(auto&& f) {
    f("from", &Operand::from);
    f("moves", &Operand::moves);
  }
};

struct Instruction {
  Opcode opcode = Opcode::NoMatch;
  int32_t index = -1, target = -1;
  std::vector<Operand> operands;
  std::vector<Register> results;
  std::vector<Register> drops;  ///< Emptied before the instruction runs.
  std::string origin;
  static void fields(auto&& f) {
    f("opcode", &Instruction::opcode);
    f("index", &Instruction::index);
    f("target", &Instruction::target);
    f("operands", &Instruction::operands);
    f("results", &Instruction::results);
    f("drops", &Instruction::drops);
    f("origin", &Instruction::origin);
  }
};

struct Routine {
  int32_t params = 0, registers = 0;
  std::vector<Instruction> code;
  static void fields(auto&& f) {
    f("params", &Routine::params);
    f("registers", &Routine::registers);
    f("code", &Routine::code);
  }
};

/// One of the program's constants, seen as a tensor.
struct Literal {
  int32_t constant = 0;
  DType dtype = DType::Unknown;
  Ints shape;
  static void fields(auto&& f) {
    f("constant", &Literal::constant);
    f("dtype", &Literal::dtype);
    f("shape", &Literal::shape);
  }
};

/// Those of one data type are listed together.
struct Constructor {
  std::string name, type;
  int32_t arity = 0;
  static void fields(auto&& f) {
    f("name", &Constructor::name);
    f("type", &Constructor::type);
    f("arity", &Constructor::arity);
  }
};

struct Bytecode {
  std::vector<Routine> routines;  ///< The first is the entry point.
  std::vector<Literal> literals;
  std::vector<Constructor> constructors;
  std::vector<Port> ports;
  std::vector<std::string> externs;
  static void fields(auto&& f) {
    f("routines", &Bytecode::routines);
    f("literals", &Bytecode::literals);
    f("constructors", &Bytecode::constructors);
    f("ports", &Bytecode::ports);
    f("externs", &Bytecode::externs);
  }
};

}  // namespace ferrule::runtime
