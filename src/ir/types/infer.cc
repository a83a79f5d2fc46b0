#include "ir/types/infer.h"

#include "ir/builder.h"
#include "ir/text.h"
#include "ir/types/kinds.h"
#include "ir/types/relations.h"
#include "ir/types/solver.h"
#include "support/stack.h"

namespace ferrule::ir {
namespace {

/// An annotation, with an unknown dtype or rank taken from the value.
Type completed(const Type& annotation, const Type& actual) {
  const auto *declared = annotation.as<TensorType>(), *known = actual.as<TensorType>();
  if (declared != nullptr && known != nullptr) {
    if (declared->dtype != DType::Unknown && declared->dims) return annotation;
    TensorType both = declared->dims || known->rank < 0 ? *declared : *known;
    both.dtype = declared->dtype != DType::Unknown ? declared->dtype : known->dtype;
    return Type::make(std::move(both));
  }
  const auto *tuple = annotation.as<TupleType>(), *items = actual.as<TupleType>();
  if (tuple == nullptr || items == nullptr) return annotation;
  return Type::make(TupleType{map(iota(0, std::ssize(tuple->items)),
                                  [&](int64_t i) { return completed(tuple->items[i], items->items[i]); })});
}

/// One attempt at a group of functions, or at a block.
class Inference {
 public:
  Inference(const std::map<std::string, Definition>& definitions, const Module& module,
            const DataTypes& data_types, Unifier& unifier)
      : definitions_(definitions),
        module_(module),
        data_types_(data_types),
        unifier_(unifier),
        solver_(unifier) {}

  Types infer_globals(const std::map<std::string, Definition*>& group) {
    std::vector<Member> members = map(group, [this](const auto& entry) {
      return Member{entry.second->function, "@" + printable(entry.first), &group_[entry.first]};
    });
    return infer_functions(members, group.begin()->second->is_recursive);
  }

  Type infer_open(const Expr& block) {
    const auto& let = block.get<Let>();
    for (const Binding& binding : let.bindings) infer_binding(binding);
    bool is_named = let.body.as<Global>() != nullptr || let.body.as<Extern>() != nullptr;
    Type type = is_named ? scheme_of(let.body) : type_of(let.body);
    solver_.settle(0);
    return unifier_.resolve(type);
  }

  void report(Typing& typing) {
    for (auto& [var, type] : typing_.types) typing.types[var] = unifier_.resolve(type);
    for (auto& [var, arguments] : typing_.instances) {
      for (auto& [param, type] : arguments) typing.instances[var][param] = unifier_.resolve(type);
    }
    typing.recursive.merge(typing_.recursive);
  }

 private:
  /// The type parameters and sizes that annotations may mention.
  struct Scope {
    TypeSubstitution type_vars;
    Dims sizes;
  };

  struct Member {
    Expr function;
    std::string name;
    Type* type;  ///< Where its callers look.
    Scope scope;
  };

  // ---- Functions ----

  Types infer_functions(std::vector<Member>& members, bool is_recursive) {
    require_stack();
    Scope outer = scope_;
    size_t mark = solver_.waiting(), outer_sizes = unifier_.declared_sizes();
    unifier_.descend();
    for (Member& member : members) {
      located(member.function, [&] { *member.type = declare(member.function.get<Function>()); });
      // A recursive call may change the sizes, so what is inferred must not depend on them.
      if (is_recursive) unifier_.backdate(*member.type, outer_sizes);
      member.scope = std::exchange(scope_, outer);
    }
    for (Member& member : members) {
      scope_ = std::move(member.scope);
      located(member.function, [&] { infer_body(member); });
    }
    scope_ = std::move(outer);
    Types constraints = solver_.settle(mark);
    unifier_.ascend();

    // Functions that call one another are specialised together, so they share their constraints.
    Types own = map(members, [](const Member& member) { return *member.type; });
    return map(own, [&](const Type& type) {
      FuncType scheme = type.get<FuncType>();
      scheme.constraints = constraints;
      Types scope = constraints.empty() ? Types{type} : concat(concat({type}, own), constraints);
      scheme.type_params = unifier_.generalisable(Type::make(TupleType{scope}));
      scheme.size_params = new_sizes(unifier_.resolve(Type::make(TupleType{scheme.params})));
      return unifier_.resolve_scheme(scheme);
    });
  }

  /// The type that a function has within its own group: generic in its sizes alone.
  Type declare(const Function& function) {
    for (const Type& param : function.type_params)
      scope_.type_vars[param] = unifier_.unknown(expect<TypeVar>(param, "a type parameter"), &function);
    FuncType type;
    for (const Expr& param : function.params)
      type.params.push_back(typing_.types[param] = annotation(param.get<Var>().type));
    type.size_params = new_sizes(Type::make(TupleType{type.params}));
    bring_into_scope(type.size_params);
    type.result = without_new_sizes(annotation(function.result_type));
    for (const Type& constraint : function.constraints)
      unifier_.obligations.push_back(annotation(constraint, Kind::Constraint));
    solver_.collect_obligations({});
    return Type::make(std::move(type));
  }

  void infer_body(const Member& member) {
    Type body = infer_let(member.function.get<Function>().body.get<Let>());
    flow(body, member.type->get<FuncType>().result, "the result of " + member.name);
  }

  Type infer_closure(const Binding& binding) {
    const std::string& name = binding.pattern.get<Var>().name;
    bool is_recursive = false;
    for_each_use(binding.value, [&](const Expr& var) { is_recursive |= var == binding.var(); });
    if (is_recursive) typing_.recursive.insert(binding.var());
    std::vector<Member> self = {{binding.value, name.empty() ? "the function" : "%" + printable(name),
                                 &typing_.types[binding.var()]}};
    return infer_functions(self, is_recursive)[0];
  }

  Type scheme_of(const Expr& e) {
    if (const auto* external = e.as<Extern>()) {
      if (!expect<FuncType>(external->type, "the type of an external function").result)
        throw Error(ErrorKind::Type, "external function {} needs a result type", quote(external->name));
      FuncType type = annotation(external->type).get<FuncType>();
      type.size_params = concat(type.size_params, new_sizes(Type::make(TupleType{type.params})));
      Dims own = type.size_params;
      return forget_sizes(Type::make(std::move(type)), [&](const Dim& size) {
        return contains(own, size) || contains(scope_.sizes, size);
      });
    }
    const std::string& name = e.get<Global>().name;
    if (auto member = group_.find(name); member != group_.end()) return member->second;
    if (!definitions_.contains(name)) module_.function(name);  // Throws.
    return definitions_.at(name).type;
  }

  // ---- Annotations ----

  Type annotation(const Type& type, Kind kind = Kind::Type) {
    if (!type) return unifier_.unknown();
    require_kind(type, kind, kind == Kind::Type ? "an annotation" : "a constraint", &module_);
    if (const auto* tensor = type.as<TensorType>();
        tensor != nullptr && !tensor->shape_var && !tensor->dtype_var)
      return type;
    walk(type, [](const Ref& node) {
      if (const auto* relation = node.as<TypeRelation>()) require_relation(relation->name);
      return is_type(node.kind());
    });
    Types free = free_variables(type).types;
    Type result = rewrite_type(type, {[&](const Type& var) {
                                 if (var.as<TypeVar>() == nullptr) return shape_in(Expr(var));
                                 if (!contains(free, var)) return var;
                                 Type& unknown = scope_.type_vars[var];
                                 return unknown ? unknown : unknown = unifier_.unknown(var.get<TypeVar>());
                               }});
    const auto* tensor = result.as<TensorType>();
    if (tensor == nullptr || tensor->shape_var.as<Var>() == nullptr) return result;
    TensorType ranked = *tensor;
    if (const auto* shape = unifier_.resolve(type_of(Expr(tensor->shape_var))).as<ShapeType>())
      ranked.rank = shape->rank;
    return Type::make(std::move(ranked));
  }

  /// The sizes in a shape variable, if they are known, and otherwise the variable.
  Type shape_in(const Expr& var) {
    flow(type_of(var), Type::make(ShapeType{}), "a tensor's shape");
    Type type = unifier_.resolve(type_of(var));
    const std::optional<Dims>& dims = type.get<ShapeType>().dims;
    return dims && !contains(*dims, any_size()) ? type : Type(var);
  }

  Dims new_sizes(const Type& type) const {
    Dims found;
    forget_sizes(type, [&](const Dim& size) {
      if (!contains(scope_.sizes, size) && !contains(found, size)) found.push_back(size);
      return true;
    });
    return found;
  }

  void bring_into_scope(const Dims& sizes) {
    for (const Dim& size : sizes) unifier_.declare_size(scope_.sizes.emplace_back(size));
  }

  Type without_new_sizes(const Type& type) const {
    return forget_sizes(type, [this](const Dim& size) { return contains(scope_.sizes, size); });
  }

  /// Checks a value against an annotation, whose new sizes come into scope.
  Type ascribe(const Type& actual, const Type& annotated, const std::function<std::string()>& what) {
    Type declared = annotation(annotated);
    try {
      unifier_.flow(actual, without_new_sizes(declared));
    } catch (const Error& error) {
      throw error.within(what());
    }
    bring_into_scope(new_sizes(declared));
    return completed(declared, unifier_.resolve(actual));
  }

  // ---- Expressions ----

  template <class Action>
  static void located(const Ref& node, Action action) {
    try {
      action();
    } catch (Error& error) {
      throw error.at(node.origin());
    }
  }

  void flow(const Type& actual, const Type& expected, std::string_view what) {
    try {
      unifier_.flow(actual, expected);
    } catch (const Error& error) {
      throw error.within(what);
    }
  }

  Type type_of(const Expr& atom) {
    if (const auto* number = atom.as<Number>()) return info_of(make_constant(*number)).type();
    if (atom.as<Constant>() != nullptr) return info_of(atom).type();
    if (auto known = typing_.types.find(atom); known != typing_.types.end()) return known->second;
    Type type = annotation(expect<Var>(atom, "a tensor's shape").type);
    scope_.sizes = concat(std::move(scope_.sizes), new_sizes(type));
    return typing_.types[atom] = type;
  }

  Types types_of(const Exprs& atoms) {
    return map(atoms, [this](const Expr& atom) { return type_of(atom); });
  }

  Type infer_let(const Let& let) {
    require_stack();
    for (const Binding& binding : let.bindings) infer_binding(binding);
    return type_of(let.body);
  }

  void infer_binding(const Binding& binding) {
    bool is_alias = !is_compound(binding.value.kind()) && binding.pattern.origin();
    located(is_alias ? binding.var() : binding.value, [&] {
      infer_pattern(binding.pattern, infer_value(binding));
      solver_.collect_obligations(binding.value.origin());
      if (binding.pattern.as<Var>() == nullptr) require_exhaustive({binding.pattern});
    });
  }

  Type infer_value(const Binding& binding) {
    const Expr& e = binding.value;
    switch (e.kind()) {
      case NodeKind::Var: return instantiate(type_of(e), binding.var());
      case NodeKind::Global:
      case NodeKind::Extern: return instantiate(scheme_of(e), binding.var());
      case NodeKind::Shape:
        return annotation(Type::make(ShapeType{e.get<Shape>().dims, std::ssize(e.get<Shape>().dims)}));
      case NodeKind::OpCall: return infer_op_call(e.get<OpCall>(), e.origin());
      case NodeKind::Call: return infer_call(e.get<Call>());
      case NodeKind::Tuple: return of_modest_size(Type::make(TupleType{types_of(e.get<Tuple>().items)}));
      case NodeKind::Project:
        return solver_.relate(std::string(item_relation), {type_of(e.get<Project>().tuple)},
                              {{"index", e.get<Project>().index}}, e.origin());
      case NodeKind::Array:
        return Type::make(ArrayType{join(types_of(e.get<Array>().items), "the items differ")});
      case NodeKind::If: return infer_if(e);
      case NodeKind::Function: return infer_closure(binding);
      case NodeKind::Construct: return infer_construct(e.get<Construct>());
      case NodeKind::Match: return infer_match(e);
      case NodeKind::RefNew: return Type::make(RefType{join({type_of(e.get<RefNew>().value)}, "")});
      case NodeKind::RefRead: return content_of(e.get<RefRead>().ref);
      case NodeKind::RefWrite:
        flow(type_of(e.get<RefWrite>().value), content_of(e.get<RefWrite>().ref), "the value written");
        return Type::make(TupleType{});
      case NodeKind::Narrow: return infer_narrow(e.get<Narrow>(), e.origin());
      case NodeKind::Require:
        if (e.get<Require>().condition->dtype != DType::Bool)
          throw Error(ErrorKind::Type, "require takes a condition");
        return Type::make(TupleType{});
      default: return type_of(e);
    }
  }

  Type instantiate(const Type& scheme, const Expr& var) {
    TypeSubstitution arguments;
    Type type = unifier_.instantiate(scheme, &arguments);
    if (!arguments.empty()) typing_.instances[var] = std::move(arguments);
    return type;
  }

  Type infer_op_call(const OpCall& call, const Origin& origin) {
    call.op->require_form(call.attrs, call.args.size());
    std::vector<NamedAttr> attrs;
    for (size_t i = 0; i < call.attrs.size(); ++i) {
      const AttrSpec& spec = call.op->attrs[i];
      if (call.attrs[i] != spec.fallback) attrs.push_back({spec.name, call.attrs[i]});
    }
    Types operands = map(call.args, [this](const Expr& arg) {
      return arg.as<Number>() != nullptr ? Type(arg) : type_of(arg);
    });
    return solver_.relate(call.op->name, std::move(operands), std::move(attrs), origin);
  }

  Type apply(const FuncType& callee, const Exprs& args, std::string_view name) {
    if (args.size() != callee.params.size()) {
      throw Error(ErrorKind::Type, "{} takes {} arguments, but was given {}", name, callee.params.size(),
                  args.size());
    }
    unifier_.start_call();
    // Functions go last: by then it is known what they will be given.
    Ints order = iota(0, std::ssize(args));
    std::ranges::stable_partition(order,
                                  [&](int64_t i) { return type_of(args[i]).as<FuncType>() == nullptr; });
    for (int64_t i : order)
      flow(type_of(args[i]), callee.params[i], fmt::format("argument {} of {}", i, name));
    return callee.result ? of_modest_size(callee.result) : unifier_.unknown();
  }

  /// A type can double with each step, and unifying it would never end. Resolving it throws long before.
  Type of_modest_size(Type type) {
    unifier_.resolve(type);
    return type;
  }

  Type infer_call(const Call& call) {
    Type callee = unifier_.instantiate(unifier_.head(type_of(call.callee)));
    if (callee.as<FuncType>() == nullptr) {
      Type wanted = Type::make(FuncType{
          {}, map(call.args, [this](const Expr&) { return unifier_.unknown(); }), unifier_.unknown()});
      flow(callee, wanted, "what is called");
      callee = wanted;
    }
    const auto* var = call.callee.as<Var>();
    return apply(callee.get<FuncType>(), call.args,
                 var != nullptr && !var->name.empty() ? printable(var->name) : "the function");
  }

  /// As a function from its fields.
  Type constructor_type(const std::string& name, size_t fields) {
    const DataTypes::Entry& entry = data_types_.constructor(name, fields);
    const Types& params = entry.type().type_params;
    return unifier_.instantiate(
        Type::make(FuncType{params, entry.params(), Type::make(DataType{entry.type_name, params})}));
  }

  Type infer_construct(const Construct& data) {
    return apply(constructor_type(data.constructor, data.args.size()).get<FuncType>(), data.args,
                 printable(data.constructor));
  }

  Type content_of(const Expr& ref) {
    if (const auto* known = unifier_.head(type_of(ref)).as<RefType>()) return known->content;
    Type content = unifier_.unknown();
    unifier_.flow(type_of(ref), Type::make(RefType{content}));
    return content;
  }

  Type infer_narrow(const Narrow& narrow, const Origin& origin) {
    if (!narrow.type) refuse_node(narrow.type, "the type to narrow to", "type");
    if (narrow.type.as<ShapeType>() == nullptr)
      return ascribe(type_of(narrow.value), narrow.type, [] { return "narrow"; });
    Type shape = annotation(narrow.type);
    solver_.relate("Sizes", {type_of(narrow.value), shape}, {}, origin);
    bring_into_scope(new_sizes(shape));
    return shape;
  }

  // ---- Branches ----

  Type join(const Types& types, std::string_view what) {
    Type result = unifier_.unknown();
    for (const Type& type : types) flow(type, result, what);
    return result;
  }

  /// The sizes that a branch binds stay inside it: `result` is older than they are.
  void infer_branch(const Expr& body, const Type& result, std::string_view what,
                    const std::function<void()>& start = nullptr) {
    size_t outer = scope_.sizes.size();
    if (start) start();
    flow(infer_let(body.get<Let>()), result, what);
    scope_.sizes.resize(outer);
  }

  Type infer_if(const Expr& e) {
    const auto& branch = e.get<If>();
    Type condition = unifier_.resolve(type_of(branch.condition));
    // One element will do, whatever the rank.
    const auto* tensor = condition.as<TensorType>();
    int64_t rank = tensor != nullptr ? tensor->rank : 0;
    bool has_one = rank <= 0 || !tensor->dims || contains(*tensor->dims, any_size()) ||
                   !is_false(eq(product(*tensor->dims), 1));
    flow(condition,
         tensor != nullptr && has_one ? Type::make(TensorType{DType::Bool}) : TensorInfo{DType::Bool}.type(),
         "the condition");
    Type result = unifier_.unknown();
    for (const Expr& body : {branch.then_branch, branch.else_branch})
      infer_branch(body, result, "the branches differ");
    return result;
  }

  Type infer_match(const Expr& e) {
    const auto& match = e.get<Match>();
    Type result = unifier_.unknown();
    for (const Clause& clause : match.clauses)
      infer_branch(clause.body, result, "the clauses differ",
                   [&] { infer_pattern(clause.pattern, type_of(match.value)); });
    if (!match.partial)
      require_exhaustive(map(match.clauses, [](const Clause& clause) { return clause.pattern; }));
    return result;
  }

  void require_exhaustive(const Patterns& patterns) const {
    if (std::optional<std::string> example = data_types_.find_unmatched(patterns))
      throw Error(ErrorKind::Type, "the match is not exhaustive: no pattern covers {}", *example);
  }

  void infer_pattern(const Pattern& pattern, const Type& type) {
    require_stack();
    auto infer_parts = [&](const Patterns& parts, const Types& types, const Type& whole) {
      try {
        unifier_.flow(type, whole);
      } catch (const Error& error) {
        throw error.within("the pattern");
      }
      for (size_t i = 0; i < parts.size(); ++i) infer_pattern(parts[i], types[i]);
    };
    located(pattern, [&] {
      if (const auto* var = pattern.as<Var>()) {
        typing_.types[Expr(pattern)] =
            var->type ? ascribe(type, var->type, [&] { return "the value of %" + printable(var->name); })
                      : type;
      } else if (const auto* tuple = pattern.as<TuplePattern>()) {
        Types items = map(tuple->items, [this](const Pattern&) { return unifier_.unknown(); });
        infer_parts(tuple->items, items, Type::make(TupleType{items}));
      } else if (const auto* data = pattern.as<ConstructorPattern>()) {
        Type constructor = constructor_type(data->constructor, data->args.size());
        infer_parts(data->args, constructor.get<FuncType>().params, constructor.get<FuncType>().result);
      }
    });
  }

  const std::map<std::string, Definition>& definitions_;
  const Module& module_;
  const DataTypes& data_types_;
  Unifier& unifier_;
  Solver solver_;
  std::map<std::string, Type> group_;
  Scope scope_;
  Typing typing_;
};

/// Each void attempt has made a `?` of some size, so few are ever needed.
template <class Attempt>
void until_stable(Attempt attempt) {
  Unifier::Hints hints;
  for (int count = 0; count < 1000; ++count) {
    Unifier unifier(hints);
    try {
      attempt(unifier);
    } catch (const Error&) {
      if (!unifier.is_void()) throw;
    }
    if (!unifier.is_void()) return;
  }
  throw Error(ErrorKind::Unsupported, "the sizes in the types do not settle")
      .hint("annotate those that vary as ?");
}

}  // namespace

void infer_group(const std::map<std::string, Definition*>& group,
                 const std::map<std::string, Definition>& definitions, const Module& module,
                 const DataTypes& data_types, Typing& typing) {
  until_stable([&](Unifier& unifier) {
    Inference inference(definitions, module, data_types, unifier);
    Types types = inference.infer_globals(group);
    if (unifier.is_void()) return;
    auto next = types.begin();
    for (const auto& [name, definition] : group) definition->type = *next++;
    inference.report(typing);
  });
}

Type infer_block(const Expr& block, const std::map<std::string, Definition>& definitions,
                 const Module& module, const DataTypes& data_types, Typing* typing) {
  Type type;
  until_stable([&](Unifier& unifier) {
    Inference inference(definitions, module, data_types, unifier);
    type = inference.infer_open(block);
    if (typing != nullptr && !unifier.is_void()) inference.report(*typing);
  });
  return type;
}

}  // namespace ferrule::ir
