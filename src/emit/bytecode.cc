#include "emit/bytecode.h"

#include "emit/registers.h"
#include "ir/structural.h"
#include "support/stack.h"

namespace ferrule::emit {
namespace {

using ir::Expr;
using ir::NodeKind;
using runtime::Opcode;
using runtime::Register;
using Registers = std::vector<Register>;

template <class T>
int32_t append_to(std::vector<T>& table, T entry) {
  table.push_back(std::move(entry));
  return static_cast<int32_t>(table.size() - 1);
}

/// Writes one routine, with a new register for every value.
class RoutineWriter {
 public:
  using Numbers = std::map<std::string, int32_t>;

  RoutineWriter(ProgramWriter& writer, const Numbers& globals, const RoutineWriter* parent = nullptr)
      : writer_(writer), bytecode_(writer.program.bytecode), globals_(globals), parent_(parent) {}

  /// `self` is the variable, if any, through which a closure calls itself.
  runtime::Routine write(const ir::Function& function, const Expr& self = {}) {
    require_stack();
    registers_[self.identity()] = fresh();
    for (const Expr& param : function.params) registers_[param.identity()] = fresh();
    for (const Expr& param : function.params) {
      const ir::Type& type = param.get<ir::Var>().type;
      origin_ = to_string(param.origin());
      if (type.as<ir::TensorType>() != nullptr) registers_[param.identity()] = narrow(param, type);
    }
    block(function.body, std::nullopt);
    routine_.params = static_cast<int32_t>(function.params.size());
    assign_registers(routine_);
    return std::move(routine_);
  }

 private:
  /// Where a block's result goes. Nowhere means that the routine returns it.
  using Destination = std::optional<Register>;
  /// A variable or a size.
  using Key = const void*;

  Register fresh() { return routine_.registers++; }

  size_t emit(Opcode opcode, int32_t index, const Registers& operands, Registers results = {}) {
    routine_.code.push_back({opcode,
                             index,
                             -1,
                             map(operands, [](Register r) { return runtime::Operand{r}; }),
                             std::move(results),
                             {},
                             origin_});
    return routine_.code.size() - 1;
  }

  Register compute(Opcode opcode, int32_t index, const Registers& operands = {}) {
    Register result = fresh();
    emit(opcode, index, operands, {result});
    return result;
  }

  void land_here(const std::vector<size_t>& jumps) {
    for (size_t jump : jumps) routine_.code[jump].target = static_cast<int32_t>(routine_.code.size());
  }

  bool knows(Key key) const {
    return registers_.contains(key) || (parent_ != nullptr && parent_->knows(key));
  }

  /// What the routine does not have, it captures.
  Register load(Key key) {
    if (auto own = registers_.find(key); own != registers_.end()) return own->second;
    FERRULE_ASSERT(knows(key));
    auto captured = std::ranges::find(captures_, key);
    return compute(Opcode::Capture,
                   captured != captures_.end() ? static_cast<int32_t>(captured - captures_.begin())
                                               : append_to(captures_, key),
                   {0});
  }

  Register load(const Expr& atom) {
    if (const auto* constant = atom.as<ir::Constant>()) {
      const runtime::Tensor& value = constant->value;
      return compute(Opcode::Literal,
                     append_to(bytecode_.literals, {writer_.add_constant(value), value.dtype, value.shape}));
    }
    if (auto global = direct_.find(atom); global != direct_.end())
      return compute(Opcode::Closure, global->second);
    if (const auto* tuple = atom.as<ir::Tuple>()) return compute(Opcode::Tuple, -1, load_all(tuple->items));
    return load(atom.identity());
  }

  Registers load_all(const ir::Exprs& atoms) {
    return map(atoms, [this](const Expr& atom) { return load(atom); });
  }

  Registers load_sizes(const ir::Dims& sizes) {
    return map(sizes, [this](const ir::Dim& size) { return load(&*size); });
  }

  void block(const Expr& node, Destination destination) {
    require_stack();
    const auto& let = node.get<ir::Let>();
    for (const ir::Binding& binding : let.bindings) {
      origin_ = to_string((binding.value.as<ir::Var>() != nullptr ? binding.var() : binding.value).origin());
      bool is_last = &binding == &let.bindings.back() && binding.var() == let.body;
      if (is_last && transfer(binding.value, destination)) return;
      bind(binding);
    }
    deliver(load(let.body), destination);
  }

  void deliver(Register value, Destination destination) {
    destination ? emit(Opcode::Move, -1, {value}, {*destination}) : emit(Opcode::Return, -1, {value});
  }

  /// Writes a call or a choice, and returns false for anything else.
  bool transfer(const Expr& e, Destination destination) {
    if (const auto* choice = e.as<ir::If>()) {
      size_t to_else = emit(Opcode::Branch, -1, {load(choice->condition)});
      std::vector<size_t> to_end;
      arm(choice->then_branch, destination, to_end);
      land_here({to_else});
      block(choice->else_branch, destination);
      land_here(to_end);
      return true;
    }
    if (const auto* match = e.as<ir::Match>()) {
      Register value = load(match->value);
      std::string origin = origin_;
      std::vector<size_t> to_end;
      for (const ir::Clause& clause : match->clauses) {
        std::vector<size_t> to_next;
        test(clause.pattern, value, to_next);
        arm(clause.body, destination, to_end);
        land_here(to_next);
        origin_ = origin;
      }
      emit(Opcode::NoMatch, -1, {value});
      land_here(to_end);
      return true;
    }
    const auto* call = e.as<ir::Call>();
    if (call == nullptr || call->callee.as<ir::Function>() != nullptr) return false;
    auto global = direct_.find(call->callee);
    emit(destination ? Opcode::Call : Opcode::TailCall, global != direct_.end() ? global->second : -1,
         load_all(global != direct_.end() ? call->args : operands_of(e)),
         destination ? Registers{*destination} : Registers());
    return true;
  }

  void arm(const Expr& body, Destination destination, std::vector<size_t>& to_end) {
    block(body, destination);
    if (destination) to_end.push_back(emit(Opcode::Jump, -1, {}));
  }

  void test(const ir::Pattern& pattern, Register value, std::vector<size_t>& on_failure) {
    const auto* data = pattern.as<ir::ConstructorPattern>();
    const auto* tuple = pattern.as<ir::TuplePattern>();
    if (pattern.as<ir::Var>() != nullptr) registers_[pattern.identity()] = value;
    if (data == nullptr && tuple == nullptr) return;
    const ir::Patterns& parts = data != nullptr ? data->args : tuple->items;
    Registers fields = map(parts, [this](const ir::Pattern&) { return fresh(); });
    if (data != nullptr) {
      on_failure.push_back(
          emit(Opcode::Test, constructor_number(bytecode_.constructors, data->constructor), {value}, fields));
    } else {
      emit(Opcode::Unpack, -1, {value}, fields);
    }
    for (size_t i = 0; i < parts.size(); ++i) test(parts[i], fields[i], on_failure);
  }

  void bind(const ir::Binding& binding) {
    const Expr& e = binding.value;
    if (const auto* global = e.as<ir::Global>()) {
      direct_[binding.var()] = globals_.at(global->name);
    } else if (const auto* call = e.as<ir::Call>();
               call != nullptr && call->callee.as<ir::Function>() != nullptr) {
      ir::Dims symbols = size_vars(call->callee);
      Registers operands = load_all(call->args);
      emit(Opcode::Region, writer_.add_region(call->callee.get<ir::Function>(), symbols),
           concat(operands, load_sizes(symbols)), map(variables_of(binding.pattern), [this](const Expr& var) {
             return registers_[var.identity()] = fresh();
           }));
    } else if (e.kind() == NodeKind::RefWrite) {
      emit(Opcode::RefWrite, -1, load_all(operands_of(e)));
    } else {
      // Such a pattern's type has one constructor, so its test fails only by throwing, and needs no target.
      std::vector<size_t> never;
      test(binding.pattern, value_of(binding), never);
    }
  }

  Register value_of(const ir::Binding& binding) {
    const Expr& e = binding.value;
    switch (e.kind()) {
      case NodeKind::Var:
      case NodeKind::Tuple: return load(e);
      case NodeKind::Extern:
        return compute(Opcode::Extern, append_to(bytecode_.externs, e.get<ir::Extern>().name));
      case NodeKind::Array: return compute(Opcode::Array, -1, load_all(operands_of(e)));
      case NodeKind::Construct:
        return compute(Opcode::Construct,
                       constructor_number(bytecode_.constructors, e.get<ir::Construct>().constructor),
                       load_all(operands_of(e)));
      case NodeKind::RefNew: return compute(Opcode::RefNew, -1, load_all(operands_of(e)));
      case NodeKind::RefRead: return compute(Opcode::RefRead, -1, load_all(operands_of(e)));
      case NodeKind::Narrow: return narrow(e.get<ir::Narrow>().value, e.get<ir::Narrow>().type);
      case NodeKind::Function: {
        RoutineWriter inner(writer_, globals_, this);
        inner.direct_ = direct_;
        int32_t routine = append_to(bytecode_.routines, inner.write(e.get<ir::Function>(), binding.var()));
        return compute(Opcode::Closure, routine, map(inner.captures_, [this](Key key) { return load(key); }));
      }
      default: {
        Register result = fresh();
        FERRULE_ASSERT(transfer(e, result));
        return result;
      }
    }
  }

  Register narrow(const Expr& atom, const ir::Type& type) {
    ir::Dims symbols;
    make_port("", type, symbols);
    auto new_ones =
        std::ranges::stable_partition(symbols, [this](const ir::Dim& size) { return knows(&*size); });
    Registers operands = {load(atom)}, results = {fresh()};
    operands = concat(operands, load_sizes({symbols.begin(), new_ones.begin()}));
    for (const ir::Dim& size : new_ones) results.push_back(registers_[&*size] = fresh());
    emit(Opcode::Narrow, append_to(bytecode_.ports, make_port("", type, symbols)), operands, results);
    return results[0];
  }

  ProgramWriter& writer_;
  runtime::Bytecode& bytecode_;
  const Numbers& globals_;
  const RoutineWriter* parent_;
  runtime::Routine routine_;
  std::string origin_;
  std::unordered_map<Key, Register> registers_;
  std::unordered_map<Expr, int32_t> direct_;  ///< The variables that stand for functions of the module.
  std::vector<Key> captures_;
};

}  // namespace

void emit_bytecode(const ir::Module& module, ProgramWriter& writer) {
  runtime::Bytecode& bytecode = writer.program.bytecode;
  bytecode.constructors = list_constructors(module);
  RoutineWriter::Numbers numbers = {{"main", 0}};
  for (const auto& [name, function] : module.functions) numbers.try_emplace(name, numbers.size());
  bytecode.routines.resize(numbers.size());
  for (const auto& [name, number] : numbers) {
    runtime::Routine routine = RoutineWriter(writer, numbers).write(module.function(name));
    bytecode.routines[number] = std::move(routine);
  }
}

}  // namespace ferrule::emit
