// A partial evaluator over flat, well-typed code. It does what it can while compiling, and writes the rest.

#include <deque>

#include "passes/passes.h"
#include "passes/specialisations.h"
#include "support/scope_exit.h"
#include "support/stack.h"

namespace ferrule::passes {
namespace {

using ir::Expr;
using ir::NodeKind;

class Normalizer {
 public:
  Normalizer(ir::TypeChecker& checker, Specialisations& functions, ir::Layers layers)
      : checker_(checker), functions_(functions) {
    residual_.builder = ir::Builder(layers);
  }

  ir::Function entry(const Expr& source, const ir::Type& type) {
    ir::Type result_type;
    Environment& environment = environments_.emplace_back();
    ir::Function main = function(source, environment, [&](const Known& result) {
      result_type = type_of(result, environment.resolve(type.get<ir::FuncType>().result));
      return open_deeply(result);
    });
    main.result_names = source.get<ir::Function>().result_names;
    if (!is_dataflow(main)) main.result_type = result_type;
    return main;
  }

  ir::Function global(const Specialisations::Request& request) {
    Environment& environment = environments_.emplace_back();
    environment.add_types(request.types);
    return function(request.function, environment, nullptr, request.weights);
  }

 private:
  ir::Builder& builder() { return residual_.builder; }

  // ---- Values that must exist at run time ----

  Expr atom_of(const Known& given) {
    require_stack();
    Known value = residual_.latest(given);
    if (const auto* checked = value->as<Checked>()) return checked->atom;
    if (const auto* opaque = value->as<Opaque>()) return opaque->var;
    if (const auto* tuple = value->as<Items>()) {
      Expr var = builder().bind(ir::Tuple{atoms_of(tuple->items)});
      residual_.remember(value, known(Opaque{var}));
      return var;
    }
    const Callable& callable = *value->as<Callable>();
    if (!callable.var) return builder().bind(ir::Global{functions_.name_for(callable)});
    functions_.count_copy(callable.function);
    Expr var = Expr::make(ir::Var{callable.var.get<ir::Var>().name}, callable.function.origin());
    Environment& environment = environments_.emplace_back(callable.environment);
    environment.values[callable.var] = residual_.remember(value, known(Opaque{var}));
    builder().bind(var, Expr::make(function(callable.function, environment), callable.function.origin()));
    return var;
  }

  ir::Exprs atoms_of(const std::vector<Known>& values) {
    return map(values, [this](const Known& value) { return atom_of(value); });
  }

  Expr result_of(const Known& value) {
    const auto* tuple = value->as<Items>();
    return tuple != nullptr ? Expr::make(ir::Tuple{atoms_of(tuple->items)}) : atom_of(value);
  }

  ir::Function function(const Expr& node, Environment& environment,
                        const std::function<Known(const Known&)>& finish = nullptr,
                        const ir::Exprs& weights = {}) {
    const auto& source = node.get<ir::Function>();
    ir::Function written;
    written.body = residual_.block([&] {
      std::vector<Known> args;
      for (const Expr& var : source.params) {
        if (args.size() < weights.size() && weights[args.size()]) {
          args.push_back(known(Checked{weights[args.size()]}));
          continue;
        }
        builder().set_origin(var.origin());
        auto [param, value] = residual_.parameter(var, inferred(var, environment), environment);
        written.params.push_back(param);
        args.push_back(value);
      }
      Known result = enter(source, args, environment);
      builder().set_origin(node.origin());
      return result_of(finish ? finish(result) : result);
    });
    return written;
  }

  /// Checks the tensors in a value now. That is for what comes from a registered function, or goes to the
  /// caller.
  Known open_deeply(const Known& value) {
    require_stack();
    const auto* opaque = value->as<Opaque>();
    if (value->as<Items>() != nullptr || (opaque != nullptr && opaque->type.as<ir::TupleType>() != nullptr))
      return known(
          Items{map(residual_.items(value), [this](const Known& item) { return open_deeply(item); })});
    const auto* tensor = opaque != nullptr ? opaque->type.as<ir::TensorType>() : nullptr;
    Environment none;
    return tensor != nullptr ? residual_.open(value, ir::Type::make(ir::TensorType{}), none) : value;
  }

  /// `inferred`, made more precise where the value says more.
  static ir::Type type_of(const Known& value, const ir::Type& inferred) {
    if (const auto* checked = value->as<Checked>(); checked != nullptr && !checked->is_shape)
      return info_of(checked->atom).type();
    if (const auto* opaque = value->as<Opaque>(); opaque != nullptr && opaque->type) return opaque->type;
    const auto* tuple = value->as<Items>();
    if (tuple == nullptr) return inferred;
    const auto* items = inferred.as<ir::TupleType>();
    return ir::Type::make(ir::TupleType{map(iota(0, std::ssize(tuple->items)), [&](int64_t i) {
      return type_of(tuple->items[i], items != nullptr ? items->items[i] : ir::Type::make(ir::TypeVar{}));
    })});
  }

  // ---- Evaluation ----

  ir::Type inferred(const Expr& var, const Environment& environment) const {
    return environment.resolve(checker_.typing().types.at(var));
  }

  static Known value_of(const Expr& atom, const Environment& environment) {
    if (const auto* number = atom.as<ir::Number>()) return known(Checked{make_constant(*number)});
    return atom.as<ir::Constant>() != nullptr ? known(Checked{atom}) : environment[atom];
  }

  static std::vector<Known> values_of(const ir::Exprs& atoms, const Environment& environment) {
    return map(atoms, [&](const Expr& atom) { return value_of(atom, environment); });
  }

  /// Binds all the variables, and then checks them against their annotations.
  void define(const ir::Exprs& vars, const std::vector<Known>& values, Environment& environment) {
    auto for_each_annotated = [&](auto step) {
      for (const Expr& var : vars) {
        if (!var.get<ir::Var>().type) continue;
        Origin origin = residual_.locate(var.origin());
        try {
          step(environment.values[var], var.get<ir::Var>());
        } catch (Error& error) {
          throw error.at(origin);
        }
      }
    };
    for (size_t i = 0; i < vars.size(); ++i) environment.values[vars[i]] = values[i];
    for_each_annotated(
        [&](Known& value, const ir::Var& var) { value = residual_.open(value, var.type, environment); });
    for_each_annotated([&](const Known& value, const ir::Var& var) {
      residual_.compare(value, var.type, environment, "%" + printable(var.name));
    });
  }

  Known enter(const ir::Function& source, const std::vector<Known>& args, Environment& environment) {
    define(source.params, args, environment);
    Known result = evaluate_block(source.body, environment);
    if (!source.result_type) return result;
    // An opaque result is checked where it is used, so a call in tail position stays there. A size that
    // only the result has is one that the caller cannot know.
    ir::Type declared = forget_sizes(source.result_type,
                                     [&](const ir::Dim& size) { return environment.sizes.contains(size); });
    residual_.compare(result, declared, environment, "the result");
    return result;
  }

  Known evaluate_block(const Expr& block, Environment& environment) {
    require_stack();
    const auto& let = block.get<ir::Let>();
    for (const ir::Binding& binding : let.bindings) {
      Origin origin =
          residual_.locate((is_compound(binding.value.kind()) ? binding.value : binding.var()).origin());
      try {
        destructure(binding.pattern, evaluate(binding, environment), environment);
      } catch (Error& error) {
        throw error.at(origin);
      }
    }
    return value_of(let.body, environment);
  }

  void destructure(const ir::Pattern& pattern, const Known& value, Environment& environment) {
    if (pattern.as<ir::Var>() != nullptr) return define({Expr(pattern)}, {value}, environment);
    if (const auto* tuple = pattern.as<ir::TuplePattern>()) {
      std::vector<Known> items = residual_.items(value, tuple->items.size());
      for (size_t i = 0; i < items.size(); ++i) destructure(tuple->items[i], items[i], environment);
    } else if (pattern.as<ir::ConstructorPattern>() != nullptr) {
      Expr whole = atom_of(value);
      std::vector<Known> fields;
      builder().bind(copy_pattern(pattern, fields, environment), whole);
      define(variables_of(pattern), fields, environment);
    }
  }

  /// With new variables, whose values are added to `fields`.
  ir::Pattern copy_pattern(const ir::Pattern& pattern, std::vector<Known>& fields,
                           const Environment& environment) {
    auto copy_all = [&](const ir::Patterns& parts) {
      return map(parts, [&](const ir::Pattern& part) { return copy_pattern(part, fields, environment); });
    };
    if (const auto* tuple = pattern.as<ir::TuplePattern>())
      return ir::Pattern::make(ir::TuplePattern{copy_all(tuple->items)}, pattern.origin());
    if (const auto* data = pattern.as<ir::ConstructorPattern>())
      return ir::Pattern::make(ir::ConstructorPattern{data->constructor, copy_all(data->args)},
                               pattern.origin());
    if (pattern.as<ir::Var>() == nullptr) return pattern;
    Expr var = Expr::make(ir::Var{pattern.get<ir::Var>().name}, pattern.origin());
    fields.push_back(known(Opaque{var, inferred(Expr(pattern), environment)}));
    return var;
  }

  Known evaluate(const ir::Binding& binding, Environment& environment) {
    const Expr& e = binding.value;
    auto value = [&](const Expr& atom) { return value_of(atom, environment); };
    auto atom = [&](const Expr& operand) { return atom_of(value(operand)); };
    auto atoms = [&](const ir::Exprs& operands) { return atoms_of(values_of(operands, environment)); };
    auto at_run_time = [&](auto node) {
      residual_.locate(e.origin());
      return known(Opaque{builder().bind(std::move(node)), inferred(binding.var(), environment)});
    };
    switch (e.kind()) {
      case NodeKind::Var: return instantiate(value(e), binding.var(), environment);
      case NodeKind::Global: {
        const std::string& name = e.get<ir::Global>().name;
        // Within a group, a function's type parameters are its caller's.
        Callable callable{checker_.definition(name).function, name, {}, {.types = environment.types}};
        return instantiate(known(std::move(callable)), binding.var(), environment);
      }
      case NodeKind::Function: return closure(binding, environment);
      case NodeKind::Extern:
        return *externs_
                    .insert(at_run_time(
                        ir::Extern{e.get<ir::Extern>().name, inferred(binding.var(), environment)}))
                    .first;
      case NodeKind::Shape: {
        ir::Dims dims =
            map(e.get<ir::Shape>().dims, [&](const ir::Dim& dim) { return environment.evaluate(dim); });
        for (const ir::Dim& dim : dims) builder().require(dim >= 0, "a shape cannot have a negative size");
        return known(Checked{builder().values(DType::I64, {std::ssize(dims)}, dims), true});
      }
      case NodeKind::OpCall: return call_op(e.get<ir::OpCall>(), environment);
      case NodeKind::Call: {
        Known callee = value(e.get<ir::Call>().callee);
        std::vector<Known> args = values_of(e.get<ir::Call>().args, environment);
        const auto* callable = callee->as<Callable>();
        if (callable != nullptr && functions_.allows_inlining(*callable)) return inline_call(*callable, args);
        Known result = at_run_time(call_later(callee, args));
        return externs_.contains(callee) ? open_deeply(result) : result;
      }
      case NodeKind::Tuple: return known(Items{values_of(e.get<ir::Tuple>().items, environment)});
      case NodeKind::Project:
        return residual_.items(value(e.get<ir::Project>().tuple)).at(e.get<ir::Project>().index);
      case NodeKind::Array: return at_run_time(ir::Array{atoms(e.get<ir::Array>().items)});
      case NodeKind::If: {
        const auto& choice = e.get<ir::If>();
        if (std::optional<bool> holds = decide(value(choice.condition))) {
          return evaluate_block(*holds ? choice.then_branch : choice.else_branch,
                                environments_.emplace_back(environment.child()));
        }
        return at_run_time(ir::If{atom(choice.condition), branch(choice.then_branch, environment),
                                  branch(choice.else_branch, environment)});
      }
      case NodeKind::Construct:
        return at_run_time(
            ir::Construct{e.get<ir::Construct>().constructor, atoms(e.get<ir::Construct>().args)});
      case NodeKind::Match: {
        const auto& match = e.get<ir::Match>();
        return at_run_time(ir::Match{
            atom(match.value),
            map(match.clauses, [&](const ir::Clause& c) { return clause(c, environment); }), match.partial});
      }
      case NodeKind::RefNew: return at_run_time(ir::RefNew{atom(e.get<ir::RefNew>().value)});
      case NodeKind::RefRead: return at_run_time(ir::RefRead{atom(e.get<ir::RefRead>().ref)});
      case NodeKind::RefWrite:
        at_run_time(ir::RefWrite{atom(e.get<ir::RefWrite>().ref), atom(e.get<ir::RefWrite>().value)});
        return known(Items{});
      case NodeKind::Narrow: {
        const auto& narrow = e.get<ir::Narrow>();
        Known opened = residual_.open(value(narrow.value), narrow.type, environment);
        residual_.compare(opened, narrow.type, environment, "narrow");
        return opened;
      }
      case NodeKind::Require:
        builder().require(environment.evaluate(e.get<ir::Require>().condition),
                          printable(e.get<ir::Require>().message));
        return known(Items{});
      default: return value(e);
    }
  }

  Known instantiate(const Known& value, const Expr& var, const Environment& environment) const {
    auto instance = checker_.typing().instances.find(var);
    if (instance == checker_.typing().instances.end() || value->as<Callable>() == nullptr) return value;
    Callable callable = *value->as<Callable>();
    ir::TypeSubstitution arguments = instance->second;
    for (auto& [param, type] : arguments) type = environment.resolve(type);
    callable.environment.add_types(std::move(arguments));
    return known(std::move(callable));
  }

  /// One that will not be inlined, and is the same code for every use, is written here, once.
  Known closure(const ir::Binding& binding, const Environment& environment) {
    Known value = known(Callable{binding.value, "", binding.var(), environment.child()});
    const ir::Typing& typing = checker_.typing();
    bool is_fixed = typing.recursive.contains(binding.var()) &&
                    typing.types.at(binding.var()).get<ir::FuncType>().constraints.empty();
    return is_fixed ? known(Opaque{atom_of(value)}) : value;
  }

  Known inline_call(const Callable& callable, const std::vector<Known>& args) {
    ScopeExit restore([&, outer = residual_.call_site] { residual_.call_site = outer; });
    if (!residual_.call_site && !callable.var) residual_.call_site = builder().origin();
    return enter(callable.function.get<ir::Function>(), args,
                 environments_.emplace_back(callable.environment));
  }

  ir::Call call_later(const Known& callee, const std::vector<Known>& args) {
    const auto* callable = callee->as<Callable>();
    if (callable == nullptr || callable->var) return {atom_of(callee), atoms_of(args)};
    ir::Exprs weights = Specialisations::weights_among(*callable, args);
    ir::Call call{builder().bind(ir::Global{functions_.name_for(*callable, weights)})};
    for (size_t i = 0; i < args.size(); ++i) {
      if (!weights[i]) call.args.push_back(atom_of(args[i]));
    }
    return call;
  }

  Known call_op(const ir::OpCall& call, const Environment& environment) {
    ir::Attrs attrs = map(call.attrs, [&](const ir::Attr& attr) {
      return ir::map_dims(attr, [&](const ir::Dim& dim) { return environment.evaluate(dim); });
    });
    ir::Exprs args = map(call.args, [&](const Expr& arg) {
      return arg.as<ir::Var>() != nullptr ? residual_.tensor(environment[arg]) : arg;
    });
    Expr result = builder().call(*call.op, std::move(attrs), std::move(args));
    const auto* tuple = result.as<ir::Tuple>();
    if (tuple == nullptr) return known(Checked{result});
    return known(Items{map(tuple->items, [](const Expr& item) { return known(Checked{item}); })});
  }

  std::optional<bool> decide(const Known& condition) {
    const auto* checked = condition->as<Checked>();
    std::optional<ir::Dim> constant = checked != nullptr ? scalar_value(checked->atom) : std::nullopt;
    return constant && (*constant)->dtype == DType::Bool ? std::optional(is_true(*constant)) : std::nullopt;
  }

  Expr branch(const Expr& block, const Environment& outer,
              const std::function<void(Environment&)>& start = nullptr) {
    return residual_.branch([&] {
      Environment& environment = environments_.emplace_back(outer.child());
      if (start) start(environment);
      return result_of(evaluate_block(block, environment));
    });
  }

  ir::Clause clause(const ir::Clause& source, const Environment& outer) {
    std::vector<Known> fields;
    return {copy_pattern(source.pattern, fields, outer),
            branch(source.body, outer, [&](Environment& environment) {
              define(variables_of(source.pattern), fields, environment);
            })};
  }

  ir::TypeChecker& checker_;
  Specialisations& functions_;
  Residual residual_;
  std::unordered_set<Known> externs_;
  std::deque<Environment> environments_;  ///< Closures point into these.
};

bool is_checked_tensor(const Expr& atom) {
  const auto* var = atom.as<ir::Var>();
  const auto* type = var != nullptr ? var->type.as<ir::TensorType>() : nullptr;
  return atom.as<ir::Constant>() != nullptr ||
         (type != nullptr && type->dims && type->dtype != DType::Unknown);
}

}  // namespace

ir::Module normalize(ir::TypeChecker& types, const std::string& entry, ir::Layers layers) {
  types.check_all();
  const ir::Definition& main = types.definition(entry);
  Specialisations functions(types);
  ir::Module module{.types = types.module().types};
  module.functions["main"] = Expr::make(Normalizer(types, functions, layers).entry(main.function, main.type),
                                        main.function.origin());
  while (std::optional<Specialisations::Request> request = functions.next_request()) {
    module.functions[request->name] =
        Expr::make(Normalizer(types, functions, layers).global(*request), request->function.origin());
  }
  return module;
}

ir::Module normalize(const ir::Module& module) {
  ir::TypeChecker types(module);
  return normalize(types, "main");
}

bool is_dataflow(const ir::Function& function) {
  return std::ranges::all_of(function.params, is_checked_tensor) &&
         std::ranges::all_of(function.results(), is_checked_tensor) &&
         std::ranges::all_of(function.bindings(), [](const ir::Binding& binding) {
           return binding.value.kind() == NodeKind::OpCall || binding.value.kind() == NodeKind::Require;
         });
}

}  // namespace ferrule::passes
