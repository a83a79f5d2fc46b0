#include "driver/debug_executor.h"

#include <cstring>
#include <ranges>

#include "emit/interface.h"
#include "emit/kernel_set.h"
#include "ir/walk.h"
#include "kernels/generate.h"
#include "passes/passes.h"
#include "runtime/constructors.h"
#include "runtime/fault.h"
#include "runtime/library.h"
#include "support/interrupt.h"
#include "support/stack.h"

namespace ferrule::driver {
namespace {

using ir::Expr;
using ir::NodeKind;
using runtime::Value;

/// The values and sizes of one call.
struct Locals {
  std::unordered_map<Expr, Value> values;
  arith::Substitution sizes;

  int64_t evaluate(const ir::Dim& size) const { return substitute(size, sizes)->value; }
  Ints evaluate(const ir::Dims& dims) const {
    return map(dims, [this](const ir::Dim& size) { return evaluate(size); });
  }

  Value operator[](const Expr& atom) const {
    if (const auto* tuple = atom.as<ir::Tuple>()) {
      std::vector<Value> items = (*this)[tuple->items];
      return Value::tuple(items);
    }
    if (atom.as<ir::Constant>() == nullptr) return values.at(atom);
    runtime::Tensor constant = atom.get<ir::Constant>().value;
    constant.borrowed = true;
    return to_value(std::move(constant));
  }
  std::vector<Value> operator[](const ir::Exprs& atoms) const {
    return map(atoms, [this](const Expr& atom) { return (*this)[atom]; });
  }

  Value narrow(Value value, const ir::Type& type) {
    ir::Dims symbols;
    runtime::Port port = emit::make_port("", type, symbols);
    Ints known =
        map(symbols, [this](const ir::Dim& size) { return sizes.contains(size) ? evaluate(size) : -1; });
    port.admit(value, known);
    sizes.merge(pair_up(symbols, ir::to_dims(known)));
    return value;
  }
};

/// A block in progress. Its branches share its locals.
struct Activation {
  const ir::Let* let;
  std::shared_ptr<Locals> locals;
  size_t next = 0;
};

class DebugExecutor final : public runtime::Executor {
 public:
  DebugExecutor(const ir::Module& module, const import::PortNotes& ports, const emit::Context& context)
      : module_(module),
        interface_(module.main()),
        constructor_list_(emit::list_constructors(module)),
        constructors_(constructor_list_),
        kernels_(context,
                 [](const ir::Function& group) { return std::vector{kernels::generate_plain(group)}; }) {
    emit::annotate(interface_.signature, ports);
    walk(ir::Ref::make(module), [this](const ir::Ref& node) {
      if (const auto* function = node.as<ir::Function>()) prepare(function->body, {});
      return !is_type(node.kind());
    });
    runtime::Program compiled;
    kernels_.finish(compiled);
    library_ = std::make_unique<runtime::Library>(compiled.code.view);
    functions_ = map(compiled.kernels, [this](const std::string& name) { return library_->kernel(name); });
  }

  const runtime::Signature& signature() const override { return interface_.signature; }
  const runtime::Program& program() const override {
    throw Error(ErrorKind::Value, "a model on the debug executor cannot be saved")
        .hint("compile it with executor auto");
  }

 private:
  /// What is worked out beforehand for a binding.
  struct Step {
    ir::Exprs operands;  ///< For a closure, the variables that it captures.
    emit::KernelCall kernel;
    ir::Exprs dying;  ///< The operands that nothing after it needs.
  };

  struct Closure final : runtime::FunctionObject {
    Closure(const DebugExecutor& executor, Expr function, Expr var, Locals captured)
        : executor(executor.shared_from_this(), &executor),
          function(std::move(function)),
          var(std::move(var)),
          captured(std::move(captured)) {}
    Value call(const Value& self, std::span<Value> args) const override {
      return executor->run_block(start(self, args));
    }

    Activation start(const Value& self, std::span<Value> args) const {
      const auto& source = function.get<ir::Function>();
      runtime::detail::require_arity(args.size(), source.params.size());
      auto locals = std::make_shared<Locals>(captured);
      if (var) locals->values[var] = self;
      for (size_t i = 0; i < args.size(); ++i) {
        const Expr& param = source.params[i];
        const ir::Type& type = param.get<ir::Var>().type;
        try {
          locals->values[param] =
              type.as<ir::TensorType>() != nullptr ? locals->narrow(args[i], type) : std::move(args[i]);
        } catch (Error& error) {
          throw error.at(param.origin());
        }
      }
      return {&source.body.get<ir::Let>(), locals};
    }

    std::shared_ptr<const DebugExecutor> executor;
    Expr function, var;
    Locals captured;
  };

  using Live = std::unordered_set<Expr>;

  /// From the variables that are needed after a block, to those that are needed before it.
  Live prepare(const Expr& block, Live live) {
    require_stack();
    for_each_use(block.get<ir::Let>().body, [&](const Expr& var) { live.insert(var); });
    for (const ir::Binding& binding : std::views::reverse(block.get<ir::Let>().bindings)) {
      const Expr& e = binding.value;
      for (const Expr& var : variables_of(binding.pattern)) live.erase(var);
      Live in_branches;
      if (const auto* choice = e.as<ir::If>()) {
        for (const Expr& branch : {choice->then_branch, choice->else_branch})
          in_branches.merge(prepare(branch, live));
      } else if (const auto* match = e.as<ir::Match>()) {
        for (const ir::Clause& clause : match->clauses) in_branches.merge(prepare(clause.body, live));
      }
      live.merge(in_branches);

      Step& step = steps_[&binding];
      step.operands = e.as<ir::Var>() != nullptr ? ir::Exprs{e} : operands_of(e);
      if (e.as<ir::OpCall>() != nullptr) {
        Expr call = passes::outline({binding});
        step = {arguments_of(call), kernels_.add(call)[0]};
      } else if (e.as<ir::Function>() != nullptr) {
        step.operands = free_variables(e).values;
        std::erase(step.operands, binding.var());
      }
      for (const Expr& operand : step.operands) {
        if (operand.as<ir::Var>() != nullptr && live.insert(operand).second) step.dying.push_back(operand);
      }
    }
    return live;
  }

  Value execute(std::span<Value> inputs, const runtime::RunOptions& /*options*/) const override {
    Ints symbols;
    signature().bind(inputs, symbols);
    return global("main").call(inputs);
  }

  Value global(const std::string& name) const {
    return Value::make<Closure>(*this, module_.functions.at(name), Expr(), Locals());
  }

  /// Blocks in progress are on a stack of its own, as in the virtual machine.
  Value run_block(Activation first) const {
    constexpr size_t most_blocks = 1 << 22;
    InterruptTimer timer;
    std::vector<Activation> stack = {std::move(first)};
    while (true) {
      timer.tick();
      Activation& top = stack.back();
      if (top.next == top.let->bindings.size()) {
        Value result = (*top.locals)[top.let->body];
        stack.pop_back();
        if (stack.empty()) return result;
        complete(stack.back(), result);
        continue;
      }
      const ir::Binding& binding = top.let->bindings[top.next];
      try {
        std::variant<Value, Activation> outcome = perform(binding, top.locals);
        if (const auto* value = std::get_if<Value>(&outcome)) {
          complete(top, *value);
          continue;
        }
        if (&binding == &top.let->bindings.back() && binding.var() == top.let->body) stack.pop_back();
        if (stack.size() == most_blocks)
          throw Error(ErrorKind::Memory, "the stack is full after {} nested calls", stack.size());
        stack.push_back(std::get<Activation>(std::move(outcome)));
      } catch (Error& error) {
        throw error.at((binding.value.as<ir::Var>() != nullptr ? binding.var() : binding.value).origin());
      }
    }
  }

  void complete(Activation& block, const Value& value) const {
    matches(block.let->bindings[block.next++].pattern, value, *block.locals);
  }

  bool matches(const ir::Pattern& pattern, const Value& value, Locals& locals) const {
    auto all_match = [&](const ir::Patterns& parts, std::span<const Value> items) {
      return std::ranges::equal(parts, items, [&](const ir::Pattern& part, const Value& item) {
        return matches(part, item, locals);
      });
    };
    if (const auto* tuple = pattern.as<ir::TuplePattern>())
      return all_match(tuple->items, expect_tuple(value, tuple->items.size()));
    if (const auto* data = pattern.as<ir::ConstructorPattern>()) {
      return constructors_.made(emit::constructor_number(constructor_list_, data->constructor), value) &&
             all_match(data->args, value.items());
    }
    if (pattern.as<ir::Var>() != nullptr) locals.values[Expr(pattern)] = value;
    return true;
  }

  /// The binding's value, or the block that will give it.
  std::variant<Value, Activation> perform(const ir::Binding& binding,
                                          const std::shared_ptr<Locals>& shared) const {
    const Expr& e = binding.value;
    Locals& locals = *shared;
    const Step& step = steps_.at(&binding);
    std::vector<Value> x = locals[step.operands];
    for (const Expr& var : step.dying) locals.values.erase(var);
    switch (e.kind()) {
      case NodeKind::Global: return global(e.get<ir::Global>().name);
      case NodeKind::Extern: return runtime::get_function(e.get<ir::Extern>().name);
      case NodeKind::OpCall: return run_kernel(binding, x, locals);
      case NodeKind::Call: {
        const auto* closure = dynamic_cast<const Closure*>(x[0].object());
        std::span<Value> args = std::span(x).subspan(1);
        if (closure == nullptr || closure->executor.get() != this) return x[0].call(args);
        return closure->start(x[0], args);
      }
      case NodeKind::Array: return Value::array(x);
      case NodeKind::If: {
        const auto& choice = e.get<ir::If>();
        return Activation{&(expect_condition(x[0]) ? choice.then_branch : choice.else_branch).get<ir::Let>(),
                          shared};
      }
      case NodeKind::Function: {
        Locals captured{{}, locals.sizes};
        for (size_t i = 0; i < x.size(); ++i) captured.values[step.operands[i]] = x[i];
        return Value::make<Closure>(*this, e, binding.var(), std::move(captured));
      }
      case NodeKind::Construct: return Value::construct(e.get<ir::Construct>().constructor, x);
      case NodeKind::Match:
        for (const ir::Clause& clause : e.get<ir::Match>().clauses) {
          if (matches(clause.pattern, x[0], locals)) return Activation{&clause.body.get<ir::Let>(), shared};
        }
        throw runtime::no_match(x[0]);
      case NodeKind::RefNew: return Value::make<runtime::RefObject>(x[0]);
      case NodeKind::RefRead: return expect<runtime::RefObject>(x[0], "a reference").read();
      case NodeKind::RefWrite: return expect<runtime::RefObject>(x[0], "a reference").exchange(x[1]);
      case NodeKind::Narrow: return locals.narrow(x[0], e.get<ir::Narrow>().type);
      case NodeKind::Require: return require(e.get<ir::Require>(), locals);
      case NodeKind::Tuple: return Value::tuple(x);
      default: return x[0];
    }
  }

  Value require(const ir::Require& check, const Locals& locals) const {
    if (locals.evaluate(check.condition) != 0) return {};
    ir::Dims symbols = find_all(check.condition, arith::Op::Var);
    throw unmet(check.message, map(symbols, [this](const ir::Dim& size) { return interface_.name_of(size); }),
                locals.evaluate(symbols));
  }

  Value run_kernel(const ir::Binding& binding, const std::vector<Value>& operands,
                   const Locals& locals) const {
    ir::TensorInfo info = info_of(binding.var());
    Value result = Value::tensor(info.dtype, locals.evaluate(info.shape));
    if (byte_count(result) == 0) return result;
    if (binding.value.get<ir::OpCall>().op->updates_first_operand)
      std::memcpy(result.data(), operands[0].data(), byte_count(result));
    const emit::KernelCall& call = steps_.at(&binding).kernel;
    std::vector<void*> buffers =
        concat(map(operands, [](const Value& x) { return x.data(); }), {result.data()});
    std::shared_ptr<void> scratch =
        runtime::allocate(std::max<int64_t>(locals.evaluate(call.scratch_bytes), 0));
    KernelFunction kernel = functions_[call.kernel];
    if (int32_t status = kernel(buffers.data(), locals.evaluate(call.sizes).data(), scratch.get(), 0, 1))
      throw error_of(runtime::fault_of(status));
    return result;
  }

  ir::Module module_;
  emit::Interface interface_;
  std::vector<runtime::Constructor> constructor_list_;
  runtime::Constructors constructors_;
  emit::KernelSet kernels_;
  std::unordered_map<const ir::Binding*, Step> steps_;
  std::unique_ptr<runtime::Library> library_;
  std::vector<KernelFunction> functions_;
};

}  // namespace

std::shared_ptr<runtime::Executor> make_debug_executor(const ir::Module& module,
                                                       const import::PortNotes& ports,
                                                       const emit::Context& context) {
  return std::make_shared<DebugExecutor>(passes::assign_precision(module, context.target), ports, context);
}

}  // namespace ferrule::driver
