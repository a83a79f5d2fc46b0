// A kernel as it is run: every name resolved, and every instruction decoded into a closure.

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lanes.h"

namespace emulator {

struct Warp;

/// Literals and the addresses of variables are registers too, so that an instruction has one kind of operand.
struct Register {
  static constexpr int any_width = 0;

  uint32_t index = 0;
  int bits = any_width;
  bool is_writable = false;
};

/// Where each kernel's registers begin. A vector such as %tid takes three.
enum FixedRegister : uint8_t {
  Sink,
  LaneNumber,
  DynamicSharedStart,
  ThreadIndex,
  BlockSize = ThreadIndex + 3,
  BlockIndex = BlockSize + 3,
  GridSize = BlockIndex + 3,
  FixedRegisterCount = GridSize + 3,
};

struct Predicate {
  Register value;
  bool is_negated = false;
};

/// What an instruction asks of the scheduler.
enum class Flow : uint8_t {
  Next,
  Branch,
  Exit,
  Barrier,
  /// It acts once all the lanes in `members` have come to it.
  Collective,
};

/// Does an instruction's work in the given lanes, of which there is at least one.
using Action = std::function<void(Warp&, Lanes)>;

struct Instruction {
  Action action;
  std::optional<Predicate> guard;
  Flow flow = Flow::Next;
  uint32_t target = 0;
  /// Holds a collective's lanes. Without it, they are the whole warp.
  std::optional<Register> members;
};

struct Kernel {
  struct Constant {
    uint32_t index;
    uint64_t value;
  };
  struct Parameter {
    uint64_t offset, bytes;
  };

  std::string name;
  std::vector<Instruction> code;
  /// Each instruction as it was written, for messages.
  std::vector<std::string> listing;
  uint32_t registers = FixedRegisterCount;
  std::vector<Constant> constants;
  std::vector<Parameter> parameters;
  uint64_t parameter_bytes = 0, local_bytes = 0, static_shared_bytes = 0;
  std::optional<uint64_t> most_threads;
};

}  // namespace emulator
