#pragma once

// What `normalize` knows of a value while it compiles, and how such values become run-time code.

#include <unordered_map>

#include "ir/builder.h"
#include "ir/walk.h"

namespace ferrule::passes {

struct KnownValue;
using Known = std::shared_ptr<const KnownValue>;

/// What type parameters stand for: those of one generic function, and then those of the functions around it.
struct TypeArguments {
  ir::TypeSubstitution own;
  std::shared_ptr<const TypeArguments> outer;
};

/// The variables, sizes and type parameters of the source, as the code being written knows them.
struct Environment {
  const Environment* parent = nullptr;
  std::unordered_map<ir::Expr, Known> values;
  arith::Substitution sizes;
  std::shared_ptr<const TypeArguments> types;

  Environment child() const { return {this, {}, sizes, types}; }
  const Known& operator[](const ir::Expr& var) const;

  void add_types(ir::TypeSubstitution arguments);

  /// A size that is not bound here becomes `?`.
  ir::Dim resolve(const ir::Dim& dim) const;
  ir::Type resolve(const ir::Type& type) const;
  /// For one that must be bound.
  ir::Dim evaluate(const ir::Dim& dim) const;
};

/// A tensor whose dtype and shape are sure. A shape is a tensor of its sizes.
struct Checked {
  ir::Expr atom;
  bool is_shape = false;
};

/// Any value that exists only at run time. Its type is what inference expects, and has not been checked.
struct Opaque {
  ir::Expr var;
  ir::Type type;
};

struct Items {
  std::vector<Known> items;
};

/// A function of the module, or a closure and the variable that it is bound to.
struct Callable {
  ir::Expr function;
  std::string global;
  ir::Expr var;
  Environment environment;
};

struct KnownValue : std::variant<Checked, Opaque, Items, Callable> {
  using variant::variant;
  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
};

template <class T>
Known known(T value) {
  return std::make_shared<const KnownValue>(std::move(value));
}

/// Writes one function of the normalised module. It checks an opaque value when something first looks into
/// it, and remembers that until the end of the block.
class Residual {
 public:
  ir::Builder builder;

  /// The outermost call that is being inlined, if any.
  Origin call_site;
  /// The origin of what is added from here on. The result names `call_site` too.
  Origin locate(const Origin& origin);

  ir::Expr block(const std::function<ir::Expr()>& write);
  /// The same for a branch. What is sure to fail in it fails at run time, since it may never be taken.
  ir::Expr branch(const std::function<ir::Expr()>& write);

  /// The latest form of a value, and how to record a new one.
  Known latest(const Known& value) const;
  const Known& remember(const Known& value, Known form);

  /// The atom of a tensor that an operator is about to use.
  ir::Expr tensor(const Known& value);
  std::vector<Known> items(const Known& tuple, std::optional<size_t> count = std::nullopt);
  ir::Dims sizes(const Known& shape, const ir::ShapeType& expected, Environment& environment);

  /// A parameter that checks its argument, if enough is known of it.
  std::pair<ir::Expr, Known> parameter(const ir::Expr& var, const ir::Type& type, Environment& environment);

  // Checking a value against an annotation takes two steps, since a size may be bound by a later parameter.

  /// Looks into `value` as far as the annotation describes it, and binds the sizes that are new there.
  Known open(const Known& value, const ir::Type& annotation, Environment& environment);
  /// Requires the sizes to agree. `what` names the value.
  void compare(const Known& value, const ir::Type& annotation, const Environment& environment,
               const std::string& what);

 private:
  struct Expectation {
    ir::TensorType tensor;  ///< In the sizes of the code being written.
    ir::Dims plain;         ///< Each dimension as a constant or a name, if the dtype and rank are known.
    bool is_complete() const { return tensor.dtype != DType::Unknown && tensor.rank >= 0; }
  };

  static Expectation expectation(const ir::Type& inferred, const ir::Type& annotation,
                                 const std::string& name, Environment& environment);
  Known adopt(const ir::Expr& var, const Expectation& expected);
  Known open_tensor(const Known& value, const ir::Type& annotation, Environment& environment);

  std::unordered_map<Known, Known> forms_;
  std::vector<Known> remembered_;
};

}  // namespace ferrule::passes
