// Runs bytecode. Frames and registers are on the heap, so the depth of recursion costs no machine stack.

#include "runtime/machine.h"
#include "support/interrupt.h"

namespace ferrule::runtime {

class Machine::Interpreter {
 public:
  Interpreter(const Machine& machine, State& state)
      : machine_(machine), code_(machine.program_.bytecode), state_(state) {}
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  /// After an error, registers still hold values. After deep recursion, they are too many to keep.
  ~Interpreter() {
    if (!finished_) state_.registers.clear();
    state_.arguments.clear();
    state_.frames.clear();
    if (state_.registers.size() > registers_kept) {
      state_.registers = std::vector<Value>();
      state_.frames = std::vector<Frame>();
    }
  }

  Value run(int32_t routine, const Value& closure, std::span<Value> args) {
    state_.arguments.push_back(closure);
    std::ranges::move(args, std::back_inserter(state_.arguments));
    enter(code_.routines[routine], 0);
    try {
      while (!finished_) step(*frame_.at);
    } catch (Error& error) {
      throw error.at({"", frame_.at->origin});
    }
    return std::move(result_);
  }

 private:
  static constexpr size_t registers_kept = 1 << 16, most_registers = 1 << 26;

  struct Closure final : FunctionObject {
    Closure(const Machine& machine, int32_t routine, std::span<Value> captured)
        : machine(machine.shared_from_this(), &machine),
          routine(routine),
          captures(std::make_move_iterator(captured.begin()), std::make_move_iterator(captured.end())) {}

    Value call(const Value& self, std::span<Value> args) const override {
      return machine->run_routine(*machine->lease_state(), routine, self, args);
    }

    std::shared_ptr<const Machine> machine;
    int32_t routine;
    pool::Vector<Value> captures;
  };

  const Value& look(const Operand& operand) const { return registers_[operand.from]; }
  Value take(const Operand& operand) {
    return operand.moves ? std::move(registers_[operand.from]) : Value(registers_[operand.from]);
  }
  /// They stay in `state_.arguments`, which the next call clears.
  std::span<Value> take_all(const Instruction& in) {
    state_.arguments.clear();
    for (const Operand& operand : in.operands) state_.arguments.push_back(take(operand));
    return state_.arguments;
  }

  void give(const Instruction& in, Value value) {
    registers_[in.results[0]] = std::move(value);
    ++frame_.at;
  }
  void give_all(const Instruction& in, std::span<const Value> values) {
    for (size_t i = 0; i < values.size(); ++i) registers_[in.results[i]] = values[i];
    ++frame_.at;
  }
  void jump(const Instruction& in) { frame_.at = &frame_.routine->code[in.target]; }

  void step(const Instruction& in) {
    for (Register dead : in.drops) registers_[dead] = {};
    switch (in.opcode) {
      case Opcode::Move: return give(in, take(in.operands[0]));
      case Opcode::Return: return leave(take(in.operands[0]));
      case Opcode::Call:
      case Opcode::TailCall: return call(in);
      case Opcode::Closure: return give(in, Value::make<Closure>(machine_, in.index, take_all(in)));
      case Opcode::Tuple: return give(in, Value::tuple(take_all(in)));
      case Opcode::Array: return give(in, Value::array(take_all(in)));
      case Opcode::Construct: return give(in, machine_.constructors_.make(in.index, take_all(in)));
      case Opcode::RefNew: return give(in, Value::make<RefObject>(take(in.operands[0])));
      case Opcode::RefWrite: {
        Value ref = take(in.operands[0]);
        expect<RefObject>(ref, "a reference").exchange(take(in.operands[1]));
        return give_all(in, {});
      }
      case Opcode::Narrow: return narrow(in);
      case Opcode::Literal: return give(in, machine_.literals_[in.index]);
      case Opcode::Extern: return give(in, machine_.externs_[in.index].get());
      case Opcode::Capture:
        return give(in, static_cast<const Closure*>(look(in.operands[0]).object())->captures[in.index]);
      case Opcode::Unpack: return give_all(in, expect_tuple(look(in.operands[0]), in.results.size()));
      case Opcode::Test: {
        const Value& value = look(in.operands[0]);
        return machine_.constructors_.made(in.index, value) ? give_all(in, value.items()) : jump(in);
      }
      case Opcode::Branch: return expect_condition(look(in.operands[0])) ? give_all(in, {}) : jump(in);
      case Opcode::Jump: return jump(in);
      case Opcode::RefRead: return give(in, expect<RefObject>(look(in.operands[0]), "a reference").read());
      case Opcode::Region: return run_region(in);
      case Opcode::NoMatch: throw no_match(look(in.operands[0]));
    }
    FERRULE_UNREACHABLE();
  }

  /// Starts `routine` on the closure and arguments in `state_.arguments`.
  void enter(const Routine& routine, size_t base) {
    detail::require_arity(state_.arguments.size() - 1, routine.params);
    if (size_t needed = base + routine.registers; needed > state_.registers.size()) {
      if (needed > most_registers) {
        throw Error(ErrorKind::Memory, "the stack is full after {} nested calls", state_.frames.size())
            .hint("the recursion may be endless; a call in tail position needs no stack");
      }
      state_.registers.resize(std::min(2 * needed, most_registers));
    }
    frame_ = {&routine, routine.code.data(), base};
    registers_ = &state_.registers[base];
    std::ranges::move(state_.arguments, registers_);
  }

  void leave(Value result) {
    if (state_.frames.empty()) {
      result_ = std::move(result);
      finished_ = true;
      return;
    }
    frame_ = state_.frames.back();
    state_.frames.pop_back();
    registers_ = &state_.registers[frame_.base];
    give(*frame_.at, std::move(result));
  }

  void call(const Instruction& in) {
    timer_.tick();
    bool is_tail = in.opcode == Opcode::TailCall;
    std::span<Value> args = take_all(in);
    int32_t routine = in.index;
    if (routine >= 0) {
      state_.arguments.emplace(state_.arguments.begin());
    } else if (const Closure* closure = own_closure(args[0])) {
      routine = closure->routine;
    } else {
      Value result = args[0].call(args.subspan(1));
      state_.arguments.clear();
      return is_tail ? leave(std::move(result)) : give(in, std::move(result));
    }
    if (!is_tail) state_.frames.push_back(frame_);
    enter(code_.routines[routine], frame_.base + (is_tail ? 0 : frame_.routine->registers));
  }

  const Closure* own_closure(const Value& callee) const {
    const auto* closure = dynamic_cast<const Closure*>(callee.object());
    return closure != nullptr && closure->machine.get() == &machine_ ? closure : nullptr;
  }

  void narrow(const Instruction& in) {
    Value value = take(in.operands[0]);
    Ints& symbols = state_.symbols;
    symbols.clear();
    for (const Operand& known : std::span(in.operands).subspan(1)) symbols.push_back(size_in(take(known)));
    size_t first_new = symbols.size();
    symbols.resize(first_new + in.results.size() - 1, -1);
    code_.ports[in.index].admit(value, symbols);
    for (size_t i = 1; i < in.results.size(); ++i) registers_[in.results[i]] = symbols[first_new + i - 1];
    give(in, std::move(value));
  }

  static int64_t size_in(const Value& size) { return *static_cast<const int64_t*>(size.data()); }

  /// Whether nothing but this operand of a region can still see its tensor, which has the result's shape.
  bool can_update(const Instruction& in, const Operand& operand, std::span<const int64_t> shape) const {
    const Value& old = look(operand);
    return operand.moves && old.kind() == ValueKind::Tensor && old.is_unique() &&
           expect<TensorObject>(old, "").owns_elements(state_.workspace.device()) &&
           std::ranges::equal(old.shape(), shape) &&
           std::ranges::count(in.operands, operand.from, &Operand::from) == 1;
  }

  /// For one of a region's results. A scalar stays on the host, where a branch may need it.
  Value memory_for(const Instruction& in, size_t result) {
    int32_t updated = machine_.program_.regions[in.index].results[result].updated_input;
    std::span<const int64_t> shape = state_.workspace.result_shape(result);
    if (updated >= 0 && can_update(in, in.operands[updated], shape)) return take(in.operands[updated]);
    return state_.workspace.make_result(result, /*on_host=*/shape.empty());
  }

  void run_on_device(const Instruction& in, std::span<const Operand> tensors) {
    pool::Vector<Value> inputs, outputs;
    for (size_t i = 0; i < in.results.size(); ++i) outputs.push_back(memory_for(in, i));
    for (const Operand& tensor : tensors) inputs.push_back(look(tensor));
    // An operand that a result has taken over is read there.
    for (size_t i = 0; i < outputs.size(); ++i) {
      int32_t updated = machine_.program_.regions[in.index].results[i].updated_input;
      if (updated >= 0 && !inputs[updated].is_tensor()) inputs[updated] = outputs[i];
    }
    state_.workspace.run_on_device(inputs, outputs);
    give_all(in, outputs);
  }

  void run_region(const Instruction& in) {
    Workspace& workspace = state_.workspace;
    std::span<const Operand> operands = in.operands;
    size_t tensors = operands.size() - machine_.program_.regions[in.index].symbols.size();
    state_.symbols.clear();
    for (const Operand& size : operands.subspan(tensors)) state_.symbols.push_back(size_in(look(size)));
    workspace.enter(in.index, state_.symbols);
    if (workspace.device() != nullptr) return run_on_device(in, operands.first(tensors));

    state_.addresses.clear();
    for (const Operand& tensor : operands.first(tensors)) state_.addresses.push_back(look(tensor).data());
    for (size_t i = 0; i < in.results.size(); ++i) {
      const Value& result = registers_[in.results[i]] = memory_for(in, i);
      state_.addresses.push_back(result.data());
    }
    std::span<void* const> addresses = state_.addresses;
    workspace.run(addresses.first(tensors), addresses.subspan(tensors));
    ++frame_.at;
  }

  const Machine& machine_;
  const Bytecode& code_;
  State& state_;
  pool::KeepAll keep_all_;
  InterruptTimer timer_;
  Frame frame_{};
  Value* registers_ = nullptr;  ///< Those of `frame_`.
  Value result_;
  bool finished_ = false;
};

Value Machine::run_routine(State& state, int32_t routine, const Value& closure, std::span<Value> args) const {
  return Interpreter(*this, state).run(routine, closure, args);
}

}  // namespace ferrule::runtime
