#include "emit/registers.h"

#include <map>
#include <ranges>
#include <set>

namespace ferrule::emit {
namespace {

using runtime::Instruction;
using runtime::Register;
using Live = std::set<Register>;

void drop_at(Instruction& instruction, Register dead) {
  if (!contains(instruction.drops, dead)) instruction.drops.push_back(dead);
}

/// Jumps go forward, so one sweep from the end finds what is live everywhere.
void mark_last_uses(runtime::Routine& routine) {
  std::vector<Instruction>& code = routine.code;
  std::map<int32_t, Live> at_targets;
  for (const Instruction& in : code) at_targets[in.target];
  Live live;
  for (auto i = static_cast<int32_t>(code.size()) - 1; i >= 0; --i) {
    Instruction& in = code[i];
    bool goes_on = falls_through(in.opcode);
    if (!goes_on) live.clear();
    for (Register result : in.results) {
      if (live.erase(result) == 0) drop_at(code[i + 1], result);
    }
    if (in.target >= 0) {
      // Each way drops what only the other needs, and what the instruction alone has looked at.
      const Live& there = at_targets[in.target];
      for (Register r : live) {
        if (!there.contains(r)) drop_at(code[in.target], r);
      }
      for (Register r : there) {
        if (live.insert(r).second && goes_on) drop_at(code[i + 1], r);
      }
    }
    for (runtime::Operand& operand : std::views::reverse(in.operands)) {
      if (!live.insert(operand.from).second) continue;
      bool is_taken = takes_operands(in.opcode);
      operand.moves = is_taken || in.opcode == runtime::Opcode::Region;
      if (!is_taken && goes_on) drop_at(code[i + 1], operand.from);
      if (!is_taken && in.target >= 0) drop_at(code[in.target], operand.from);
    }
    if (at_targets.contains(i)) at_targets[i] = live;
  }
  for (Register param = 0; param <= routine.params; ++param) {
    if (!live.contains(param)) drop_at(code[0], param);
  }
}

template <class Visit>
void for_each_register(Instruction& in, Visit visit) {
  for (Register& r : in.drops) visit(r);
  for (runtime::Operand& operand : in.operands) visit(operand.from);
  for (Register& r : in.results) visit(r);
}

/// Linear scan: a register is taken from its first mention to its last, in the order of the code.
void share_registers(runtime::Routine& routine) {
  std::vector<const Instruction*> last(routine.registers);
  for (Instruction& in : routine.code) for_each_register(in, [&](Register r) { last[r] = &in; });

  std::vector<Register> assigned(routine.registers, -1);
  routine.registers = routine.params + 1;
  std::iota(assigned.begin(), assigned.begin() + routine.registers, 0);
  Live unused;
  for (Instruction& in : routine.code) {
    Live ending;
    for_each_register(in, [&](Register& r) {
      if (assigned[r] < 0)
        assigned[r] = unused.empty() ? routine.registers++ : unused.extract(unused.begin()).value();
      if (last[r] == &in) ending.insert(assigned[r]);
      r = assigned[r];
    });
    unused.merge(ending);
  }
}

}  // namespace

void assign_registers(runtime::Routine& routine) {
  mark_last_uses(routine);
  share_registers(routine);
}

}  // namespace ferrule::emit
