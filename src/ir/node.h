#pragma once

#include <memory>
#include <vector>

#include "arith/expr.h"
#include "support/error.h"
#include "support/fields.h"

// clang-format off
#define FERRULE_IR_NODES(X)                                                                                   \
  X(TensorType) X(ShapeType) X(TupleType) X(ArrayType) X(RefType) X(FuncType) X(TypeVar) X(DataType)          \
  X(TypeRelation) X(TypeDef)                                                                                  \
  X(Var) X(Global) X(Extern) X(Constant) X(Number) X(Shape)                                                   \
  X(OpCall) X(Call) X(Tuple) X(Project) X(Array) X(Let) X(If) X(Function) X(Construct) X(Match)               \
  X(RefNew) X(RefRead) X(RefWrite) X(Narrow) X(Require)                                                       \
  X(WildcardPattern) X(TuplePattern) X(ConstructorPattern)                                                    \
  X(Module)
// clang-format on

namespace ferrule::ir {

/// A size, which may be symbolic.
using Dim = arith::Expr;
using Dims = arith::Exprs;

enum class NodeKind : uint8_t {
#define FERRULE_KIND(name) name,
  FERRULE_IR_NODES(FERRULE_KIND)
#undef FERRULE_KIND
};

std::string to_string(NodeKind kind);

constexpr bool is_type(NodeKind kind) { return kind < NodeKind::Var; }
constexpr bool is_expression(NodeKind kind) { return kind >= NodeKind::Var && kind <= NodeKind::Require; }
constexpr bool is_pattern(NodeKind kind) {
  return kind == NodeKind::Var || (kind >= NodeKind::WildcardPattern && kind <= NodeKind::ConstructorPattern);
}
/// Whether it does something with other expressions. Such a node is evaluated once, however often it is used.
constexpr bool is_compound(NodeKind kind) { return kind >= NodeKind::OpCall && kind <= NodeKind::Require; }

/// The dimension `?`, of which nothing is known. It belongs in types alone, and never in a formula.
const Dim& any_size();

/// A shared, immutable node of the graph IR. `==` is identity. Releasing a long chain does not recurse.
class Ref {
 public:
  Ref() = default;

  /// Keeps the fields as given and checks nothing: type inference does.
  template <class T>
  static Ref make(T fields, Origin origin = {}) {
    return Ref(new Holder<T>(std::move(fields), std::move(origin)));
  }

  explicit operator bool() const { return node_ != nullptr; }
  friend bool operator==(const Ref& a, const Ref& b) { return a.node_ == b.node_; }
  const void* identity() const { return node_.get(); }

  NodeKind kind() const { return node_->kind; }
  const Origin& origin() const { return node_->origin; }

  /// Null if this is some other kind of node, or none.
  template <class T>
  const T* as() const {
    return node_ && kind() == T::kind ? &static_cast<const Holder<T>&>(*node_).fields : nullptr;
  }
  template <class T>
  const T& get() const {
    FERRULE_ASSERT(as<T>() != nullptr);
    return *as<T>();
  }

 private:
  struct Node {
    Node(NodeKind kind, Origin origin) : kind(kind), origin(std::move(origin)) {}
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;
    virtual ~Node() = default;
    NodeKind kind;
    Origin origin;
  };
  template <class T>
  struct Holder final : Node {
    Holder(T fields, Origin origin) : Node(T::kind, std::move(origin)), fields(std::move(fields)) {}
    T fields;
  };

  explicit Ref(const Node* node);

  std::shared_ptr<const Node> node_;
};

/// A node that stands where one sort of node should. Making one from a `Ref` checks nothing, as users may
/// build anything: type inference does.
template <class Sort>
class Sorted : public Ref {
 public:
  template <class T>
    requires(Sort::admits(T::kind))
  static Sort make(T fields, Origin origin = {}) {
    return Sort(Ref::make(std::move(fields), std::move(origin)));
  }

 private:
  friend Sort;
  explicit Sorted(Ref node) : Ref(std::move(node)) {}
};

struct Type : Sorted<Type> {
  Type() : Sorted(Ref()) {}
  explicit Type(Ref node) : Sorted(std::move(node)) {}
  static constexpr bool admits(NodeKind kind) { return is_type(kind); }
};

struct Expr : Sorted<Expr> {
  Expr() : Sorted(Ref()) {}
  explicit Expr(Ref node) : Sorted(std::move(node)) {}
  static constexpr bool admits(NodeKind kind) { return is_expression(kind); }
};

struct Pattern : Sorted<Pattern> {
  Pattern() : Sorted(Ref()) {}
  explicit Pattern(Ref node) : Sorted(std::move(node)) {}
  static constexpr bool admits(NodeKind kind) { return is_pattern(kind); }
  /// A variable matches anything, and names it.
  Pattern(Expr var) : Sorted(std::move(var)) {}  // NOLINT(google-explicit-constructor)
};

template <class T>
concept node_handle = std::derived_from<T, Ref>;

using Types = std::vector<Type>;
using Exprs = std::vector<Expr>;
using Patterns = std::vector<Pattern>;

}  // namespace ferrule::ir

template <ferrule::ir::node_handle Handle>
struct std::hash<Handle> {
  size_t operator()(const ferrule::ir::Ref& ref) const { return std::hash<const void*>()(ref.identity()); }
};
