#pragma once

#include <unordered_set>

#include "ir/walk.h"

namespace ferrule::ir {

/// The unknown types and sizes of one attempt at inference, and what has been learnt about them.
///
/// Structure, dtypes and ranks unify in the usual way, but sizes do not. An unknown *widens* to take all that
/// flows into it: sizes that differ become `?`. If something has relied on the narrower type by then, the
/// attempt is void, and leaves a hint from which the next one starts. An annotation does not widen. A size
/// clashes with it only if they provably differ, and the program checks the rest when it runs.
class Unifier {
 public:
  /// By the order in which unknowns are made, which does not depend on sizes.
  struct Hints {
    std::unordered_map<size_t, Type> types;
    std::unordered_set<size_t> sizes;
  };

  explicit Unifier(Hints& hints) : hints_(hints) {}
  bool is_void() const { return is_void_; }

  /// One with an `owner` is a declared parameter of that function, and must stay open.
  Type unknown(TypeVar like = {}, const void* owner = nullptr);

  /// An unknown takes for `?` any size that was declared after it was made, since it may be seen where that
  /// size is not in scope, or has another value.
  void declare_size(const Dim& size) { declared_at_[size] = ++declared_sizes_; }
  size_t declared_sizes() const { return declared_sizes_; }
  /// Does the same for the unknowns in `type`, as if they had been made when that many sizes were declared.
  void backdate(const Type& type, size_t declared_sizes);

  /// A size parameter must agree with all the arguments of one call, but may widen from call to call.
  void start_call() { ++calls_; }

  /// Unknowns made at a deeper level can be generalised, unless they get tied to an outer one.
  void descend() { ++level_; }
  void ascend() { --level_; }
  /// The open unknowns in a type that belong to a deeper level than this.
  Types generalisable(const Type& type);
  /// A function type, resolved as far as it depends on its own parameters. A closure's other unknowns stay,
  /// so that what its uses write to a reference can still widen them.
  Type resolve_scheme(const FuncType& scheme);

  /// With what is known filled in: at the top, or throughout.
  Type head(const Type& type);
  Type resolve(const Type& type);
  /// Whether a resolved type is an unknown, or a tensor whose dtype or shape is one.
  static bool is_undecided(const Type& type);

  /// A function type with new unknowns for its parameters, which `arguments` receives. Its constraints are
  /// added to `obligations`. Any other type is returned as it is.
  Type instantiate(const Type& type, TypeSubstitution* arguments = nullptr);
  Types obligations;

  /// A value of type `actual` goes where `expected` is wanted. Throws, with both, if it cannot.
  void flow(const Type& actual, const Type& expected);

 private:
  struct Unknown {
    Type value;  ///< Null while it is open. It may be another unknown, which then speaks for both.
    size_t number = 0;
    int level = 0;
    const void* owner = nullptr;
    size_t visible_sizes = 0;
    bool was_read = false;
  };
  struct UnknownSize {
    Dim value;  ///< Undefined while it is open.
    size_t number = 0;
    int64_t bound_in = 0;  ///< The call.
  };
  struct Clash {
    std::string reason;
  };
  /// Whether what is expected is part of an unknown's value, and may widen.
  enum class Fit : bool { Fixed, Widens };

  /// The unknown that speaks for `type`, if that is one.
  Type representative(Type type) const;
  Unknown* find(const Type& type);
  Dim resolve(const Dim& dim) const;

  void link(const Type& from, const Type& to);
  void bind(const Type& var, const Type& value);
  void absorb(Unknown& into, const Type& actual);
  void adopt_parts(const Unknown& whole, const Type& value);
  void hide_sizes(Unknown& unknown);
  void note_widened(Unknown& unknown);

  // These return what `expected` must become.
  Type unify(const Type& actual, const Type& expected, Fit fit);
  Type unify_parts(const Type& actual, const Type& expected, Fit fit);
  Types unify_all(const Types& actual, const Types& expected, Fit fit);
  TensorType unify_tensors(const TensorType& actual, TensorType expected, Fit fit);
  ShapeType unify_shapes(const ShapeType& actual, ShapeType expected, Fit fit);
  FuncType unify_functions(const Type& actual, FuncType expected, Fit fit);

  /// For the contents of references, where values flow both ways.
  void tie(const Type& a, const Type& b);
  /// Binds an unknown size on either side, if there is one.
  bool bind_size(const Dim& actual, const Dim& expected);
  /// Makes `?` of `size`, if it is a parameter that an earlier call bound.
  bool widen_size(const Dim& size);

  Hints& hints_;
  std::unordered_map<Type, Unknown> unknowns_;
  std::unordered_map<Dim, UnknownSize> sizes_;
  std::unordered_map<Dim, size_t> declared_at_;
  size_t declared_sizes_ = 0;
  int64_t calls_ = 0;
  int level_ = 0;
  bool is_void_ = false;
  bool has_widened_ = false;  ///< Whether the innermost `absorb` in progress has made a `?`.
};

}  // namespace ferrule::ir
