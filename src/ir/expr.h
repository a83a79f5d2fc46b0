#pragma once

// The expressions of the graph IR, a typed functional language.
//
// A function is *flat* when its body is a `Let`, all operands are atoms (variables and constants), and the
// same holds in every branch and closure within. It is *dataflow* when, besides, each bound value is an
// operator call or a `Require`, and it gives a tensor or a tuple of them. Most passes work on those.

#include <map>
#include <span>

#include "ir/type.h"
#include "runtime/tensor.h"

namespace ferrule::ir {

struct OpDef;

/// In the order of the operator's `attrs`.
using Attrs = std::vector<Attr>;

/// Two variables are the same only if they are the same node.
struct Var {
  static constexpr NodeKind kind = NodeKind::Var;
  std::string name;
  Type type;  ///< Null unless annotated.
  static void fields(auto&& f) {
    f("name", &Var::name, label);
    f("type", &Var::type);
  }
};

/// A function of the module.
struct Global {
  static constexpr NodeKind kind = NodeKind::Global;
  std::string name;
  static void fields(auto&& f) { f("name", &Global::name); }
};

/// The function that is registered under `name` when the program runs. Calling it is an effect.
struct Extern {
  static constexpr NodeKind kind = NodeKind::Extern;
  std::string name;
  Type type;
  static void fields(auto&& f) {
    f("name", &Extern::name);
    f("type", &Extern::type);
  }
};

/// A scalar: bool, i64 or f32. But in a call of an element-wise operator it takes its neighbour's dtype.
struct Number {
  static constexpr NodeKind kind = NodeKind::Number;
  Dim value;  ///< A constant: bool, i64 or f64.
  static void fields(auto&& f) { f("value", &Number::value); }
};

struct Constant {
  static constexpr NodeKind kind = NodeKind::Constant;
  runtime::Tensor value;
  static void fields(auto&& f) { f("value", &Constant::value); }
};

struct Shape {
  static constexpr NodeKind kind = NodeKind::Shape;
  Dims dims;
  static void fields(auto&& f) { f("dims", &Shape::dims); }
};

struct OpCall {
  static constexpr NodeKind kind = NodeKind::OpCall;
  const OpDef* op = nullptr;
  Attrs attrs;
  Exprs args;
  static void fields(auto&& f) {
    f("op", &OpCall::op);
    f("attrs", &OpCall::attrs);
    f("args", &OpCall::args);
  }
};

struct Call {
  static constexpr NodeKind kind = NodeKind::Call;
  Expr callee;
  Exprs args;
  static void fields(auto&& f) {
    f("callee", &Call::callee);
    f("args", &Call::args);
  }
};

struct Tuple {
  static constexpr NodeKind kind = NodeKind::Tuple;
  Exprs items;
  static void fields(auto&& f) { f("items", &Tuple::items); }
};

struct Project {
  static constexpr NodeKind kind = NodeKind::Project;
  Expr tuple;
  int64_t index = 0;
  static void fields(auto&& f) {
    f("tuple", &Project::tuple);
    f("index", &Project::index);
  }
};

struct Array {
  static constexpr NodeKind kind = NodeKind::Array;
  Exprs items;
  static void fields(auto&& f) { f("items", &Array::items); }
};

/// A `Function` that is bound to a variable may call itself through it.
struct Binding {
  Pattern pattern;  ///< A variable, or a pattern that cannot fail. Null if the value is there for its effect.
  Expr value;
  static void fields(auto&& f) {
    f("var", &Binding::pattern, binds);
    f("value", &Binding::value);
  }

  /// Where the pattern is a variable, as it is in any dataflow function.
  Expr var() const { return Expr(pattern); }
};

/// Evaluates the bindings in order, then `body`.
struct Let {
  static constexpr NodeKind kind = NodeKind::Let;
  std::vector<Binding> bindings;
  Expr body;
  static void fields(auto&& f) {
    f("bindings", &Let::bindings);
    f("body", &Let::body);
  }
};

/// Evaluates only the branch that a scalar bool chooses.
struct If {
  static constexpr NodeKind kind = NodeKind::If;
  Expr condition, then_branch, else_branch;
  static void fields(auto&& f) {
    f("condition", &If::condition);
    f("then", &If::then_branch);
    f("else", &If::else_branch);
  }
};

/// A closure. A symbolic size is bound by the first parameter that has it as a whole dimension.
struct Function {
  static constexpr NodeKind kind = NodeKind::Function;
  Exprs params;
  Expr body;
  std::vector<std::string> result_names;
  bool fused = false;  ///< A flat group of operators with one result, which becomes one kernel.
  Types type_params;
  Type result_type;  ///< Null unless annotated.
  Types constraints;
  static void fields(auto&& f) {
    f("type_params", &Function::type_params, binds);
    f("params", &Function::params, binds);
    f("result_type", &Function::result_type);
    f("constraints", &Function::constraints);
    f("body", &Function::body);
    f("result_names", &Function::result_names);
    f("fused", &Function::fused);
  }

  // For a dataflow function.
  const std::vector<Binding>& bindings() const { return body.get<Let>().bindings; }
  std::span<const Expr> results() const {
    const Expr& result = body.get<Let>().body;
    return returns_tuple() ? result.get<Tuple>().items : std::span(&result, 1);
  }
  bool returns_tuple() const { return body.get<Let>().body.kind() == NodeKind::Tuple; }
};

/// Makes a value of an algebraic data type.
struct Construct {
  static constexpr NodeKind kind = NodeKind::Construct;
  std::string constructor;
  Exprs args;
  static void fields(auto&& f) {
    f("constructor", &Construct::constructor);
    f("args", &Construct::args);
  }
};

struct Clause {
  Pattern pattern;  ///< A `Var` matches anything and names it.
  Expr body;
  static void fields(auto&& f) {
    f("pattern", &Clause::pattern, binds);
    f("body", &Clause::body);
  }
};

/// Evaluates the first clause whose pattern fits.
struct Match {
  static constexpr NodeKind kind = NodeKind::Match;
  Expr value;
  std::vector<Clause> clauses;
  bool partial = false;  ///< The clauses need not cover every value: one that none fits fails the run.
  static void fields(auto&& f) {
    f("partial", &Match::partial);
    f("value", &Match::value);
    f("clauses", &Match::clauses);
  }
};

struct WildcardPattern {
  static constexpr NodeKind kind = NodeKind::WildcardPattern;
  static void fields(auto&& /*f*/) {}
};

struct TuplePattern {
  static constexpr NodeKind kind = NodeKind::TuplePattern;
  Patterns items;
  static void fields(auto&& f) { f("items", &TuplePattern::items); }
};

struct ConstructorPattern {
  static constexpr NodeKind kind = NodeKind::ConstructorPattern;
  std::string constructor;
  Patterns args;
  static void fields(auto&& f) {
    f("constructor", &ConstructorPattern::constructor);
    f("args", &ConstructorPattern::args);
  }
};

// References are effects: never folded, merged, dropped or reordered.

struct RefNew {
  static constexpr NodeKind kind = NodeKind::RefNew;
  Expr value;
  static void fields(auto&& f) { f("value", &RefNew::value); }
};

struct RefRead {
  static constexpr NodeKind kind = NodeKind::RefRead;
  Expr ref;
  static void fields(auto&& f) { f("ref", &RefRead::ref); }
};

struct RefWrite {
  static constexpr NodeKind kind = NodeKind::RefWrite;
  Expr ref, value;
  static void fields(auto&& f) {
    f("ref", &RefWrite::ref);
    f("value", &RefWrite::value);
  }
};

/// A cast to a more precise type, checked at run time. It binds the sizes that are new in `type`.
struct Narrow {
  static constexpr NodeKind kind = NodeKind::Narrow;
  Expr value;
  Type type;
  static void fields(auto&& f) {
    f("value", &Narrow::value);
    f("type", &Narrow::type);
  }
};

/// Fails the run with `message` unless a condition on sizes holds. Type rules leave one behind for
/// whatever they cannot prove, and it outlives any rewriting of the operator that asked.
struct Require {
  static constexpr NodeKind kind = NodeKind::Require;
  Dim condition;
  std::string message;
  static void fields(auto&& f) {
    f("condition", &Require::condition);
    f("message", &Require::message, label);
  }
};

struct Module {
  static constexpr NodeKind kind = NodeKind::Module;
  std::map<std::string, Expr> functions;  ///< Each is a `Function`.
  std::map<std::string, Type> types;      ///< Each is a `TypeDef`.
  static void fields(auto&& f) {
    f("types", &Module::types);
    f("functions", &Module::functions);
  }

  /// Throws if there is none.
  const Function& function(const std::string& name) const;
  const Function& main() const { return function("main"); }
};

/// A module with this one function as its `main`.
Module as_module(Function function);

/// Calls `visit` with the fields of `node`, whatever its kind.
template <class Visit>
void dispatch(const Ref& node, Visit&& visit) {
  switch (node.kind()) {
#define FERRULE_CASE(name) \
  case NodeKind::name: return visit(node.get<name>());
    FERRULE_IR_NODES(FERRULE_CASE)
#undef FERRULE_CASE
  }
}

[[noreturn]] void refuse_node(const Ref& node, std::string_view role, std::string_view wanted);

Expr make_var(std::string name, const TensorInfo& info, Origin origin = {});
Expr make_constant(runtime::Tensor value);
/// Nothing unless the bytes fill that shape.
std::optional<runtime::Tensor> tensor_from_hex(DType dtype, const Ints& shape, std::string_view digits);
/// A constant with these elements in row-major order.
Expr make_constant(DType dtype, Ints shape, const Dims& elements);
/// A dataflow function. It gives a tuple unless there is one result.
Function make_function(Exprs params, std::vector<Binding> bindings, std::span<const Expr> results);

/// A dataflow function like `old`, with other bindings and results.
Function with_body(Function old, std::vector<Binding> bindings, std::span<const Expr> results);

/// The fields of `node`, which a user may have built. Throws if it is of another kind, or missing.
template <class T>
const T& expect(const Ref& node, std::string_view role) {
  if (node.as<T>() == nullptr) refuse_node(node, role, to_string(T::kind));
  return *node.as<T>();
}

/// Whether an atom is a tensor of known dtype and rank.
bool is_known_tensor(const Expr& atom);
/// Of such an atom; otherwise throws.
TensorInfo info_of(const Expr& atom);

/// The pattern that gives each item of a tuple to one of `vars`.
Pattern tuple_pattern(const Exprs& vars, Origin origin = {});

/// The variables of a pattern, which may be null.
Exprs variables_of(const Pattern& pattern);

/// The expressions that are evaluated before `e` itself is: not its branches, body or bindings.
Exprs operands_of(const Expr& e);

/// The arguments of an `OpCall` or a `Call`; none for anything else.
const Exprs& arguments_of(const Expr& value);

/// Whether no attribute mentions a symbolic size.
bool has_fixed_attrs(const OpCall& call);

/// The value of a constant with one element.
std::optional<Dim> scalar_value(const Expr& atom);

Dims to_dims(const Ints& sizes);
/// Nothing if any is symbolic.
std::optional<Ints> to_ints(const Dims& dims);

}  // namespace ferrule::ir
