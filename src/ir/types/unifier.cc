#include "ir/types/unifier.h"

#include "ir/text.h"
#include "support/stack.h"

namespace ferrule::ir {
namespace {

// A tensor's dtype and shape as types, which is what parameters of kind BaseType and Shape stand for.

Type dtype_part(const TensorType& tensor) {
  return tensor.dtype_var ? tensor.dtype_var : Type::make(TensorType{tensor.dtype});
}

Type shape_part(const TensorType& tensor) {
  return tensor.shape_var.as<TypeVar>() != nullptr ? Type(tensor.shape_var)
                                                   : Type::make(ShapeType{tensor.dims, tensor.rank});
}

/// `type`, knowing no more of its sizes than the same type did in an earlier attempt.
Type loosened(const Type& type, const Type& hint);

template <class Node>
Type loosened_node(Node node, const Node& hint) {
  if constexpr (requires { node.dims; }) {
    if (!hint.dims || hint.rank != node.rank) node.dims.reset();
    if (hint.rank < 0) node.rank = -1;
    for (int64_t axis = 0; node.dims && axis < node.rank; ++axis) {
      if ((*hint.dims)[axis] == any_size()) (*node.dims)[axis] = any_size();
    }
  } else {
    Node::fields([&]<class Field>(const char*, Field Node::* member, auto...) {
      if constexpr (std::same_as<Field, Type>) node.*member = loosened(node.*member, hint.*member);
      if constexpr (std::same_as<Field, Types>)
        std::ranges::transform(node.*member, hint.*member, (node.*member).begin(), loosened);
    });
  }
  return Type::make(std::move(node));
}

Type loosened(const Type& type, const Type& hint) {
  if (!type || !hint || type.kind() != hint.kind() || type.kind() == NodeKind::TypeVar) return type;
  require_stack();
  Type result = type;
  dispatch(type, [&]<class Node>(const Node& node) {
    if constexpr (is_type(Node::kind)) result = loosened_node(node, hint.get<Node>());
  });
  return result;
}

}  // namespace

// ---- Unknowns ----

Type Unifier::unknown(TypeVar like, const void* owner) {
  Type var = Type::make(std::move(like));
  unknowns_.emplace(var, Unknown{{}, unknowns_.size(), level_, owner, declared_sizes_});
  return var;
}

void Unifier::backdate(const Type& type, size_t declared_sizes) {
  adopt_parts({.level = level_, .visible_sizes = declared_sizes}, type);
}

Type Unifier::representative(Type type) const {
  for (auto at = unknowns_.find(type); at != unknowns_.end() && unknowns_.contains(at->second.value);
       at = unknowns_.find(type))
    type = at->second.value;
  return type;
}

Unifier::Unknown* Unifier::find(const Type& type) {
  auto found = type.as<TypeVar>() != nullptr ? unknowns_.find(representative(type)) : unknowns_.end();
  return found != unknowns_.end() ? &found->second : nullptr;
}

Type Unifier::head(const Type& type) {
  Unknown* unknown = find(type);
  if (unknown == nullptr || !unknown->value) return unknown != nullptr ? representative(type) : type;
  unknown->was_read = true;
  return unknown->value;
}

Dim Unifier::resolve(const Dim& dim) const {
  if (sizes_.empty()) return dim;
  return replace_sizes(dim, [this](const Dim& size) {
    auto found = sizes_.find(size);
    if (found == sizes_.end() || !found->second.value.defined()) return size;
    require_stack();
    return resolve(found->second.value);
  });
}

Type Unifier::resolve(const Type& type) {
  return rewrite_type(type, {.variable = [this](const Type& var) { return head(var); },
                             .dim = [this](const Dim& dim) { return resolve(dim); },
                             .descends = true});
}

bool Unifier::is_undecided(const Type& type) {
  const auto* tensor = type.as<TensorType>();
  return type.as<TypeVar>() != nullptr ||
         (tensor != nullptr && (tensor->dtype_var || tensor->shape_var.as<TypeVar>() != nullptr));
}

Type Unifier::resolve_scheme(const FuncType& scheme) {
  auto is_generic = [&](const Type& resolved) {
    bool found = false;
    forget_sizes(resolved,
                 [&](const Dim& size) { return !(found = found || contains(scheme.size_params, size)); });
    return found || !generalisable(resolved).empty();
  };
  auto variable = [&](const Type& var) { return level_ == 0 || is_generic(resolve(var)) ? head(var) : var; };
  return rewrite_type(Type::make(scheme), {variable, [this](const Dim& dim) { return resolve(dim); }, true});
}

Types Unifier::generalisable(const Type& type) {
  Types found;
  walk(resolve(type), [&](const Ref& node) {
    if (auto at = unknowns_.find(Type(node)); at != unknowns_.end() && at->second.level > level_)
      found.emplace_back(node);
    return is_type(node.kind());
  });
  return found;
}

Type Unifier::instantiate(const Type& type, TypeSubstitution* arguments) {
  const auto* scheme = type.as<FuncType>();
  if (scheme == nullptr ||
      (scheme->type_params.empty() && scheme->size_params.empty() && scheme->constraints.empty()))
    return type;
  TypeSubstitution types;
  arith::Substitution sizes;
  for (const Type& param : scheme->type_params) types[param] = unknown(param.get<TypeVar>());
  for (const Dim& size : scheme->size_params) {
    UnknownSize fresh{hints_.sizes.contains(sizes_.size()) ? any_size() : Dim(), sizes_.size()};
    sizes_[sizes[size] = arith::size_var(size->name)] = fresh;
  }
  FuncType instance = substitute(type, types, sizes).get<FuncType>();
  obligations = concat(std::move(obligations), instance.constraints);
  if (arguments != nullptr) *arguments = std::move(types);
  return Type::make(FuncType{{}, std::move(instance.params), std::move(instance.result)});
}

// ---- Learning ----

/// The unknowns in a value are seen wherever the whole is.
void Unifier::adopt_parts(const Unknown& whole, const Type& value) {
  auto adopt = [&](const Type& var) {
    Unknown* part = find(var);
    if (part == nullptr) return var;
    if (part == &whole) throw Clash{"the type would have to contain itself"};
    part->level = std::min(part->level, whole.level);
    if (part->visible_sizes > whole.visible_sizes) {
      part->visible_sizes = whole.visible_sizes;
      hide_sizes(*part);
    }
    return part->value ? part->value : var;
  };
  rewrite_type(value, {.variable = adopt, .descends = true});
}

void Unifier::hide_sizes(Unknown& unknown) {
  if (unknown.visible_sizes == declared_sizes_) return;
  auto is_hidden = [&](const Dim& size) {
    auto declared = declared_at_.find(size);
    return declared != declared_at_.end() && declared->second > unknown.visible_sizes;
  };
  Type shown = rewrite_type(
      unknown.value, {.dim = [&](const Dim& dim) {
        return std::ranges::any_of(find_all(resolve(dim), arith::Op::Var), is_hidden) ? any_size() : dim;
      }});
  if (std::exchange(unknown.value, shown) != shown) note_widened(unknown);
}

void Unifier::note_widened(Unknown& unknown) {
  is_void_ = is_void_ || unknown.was_read;
  hints_.types[unknown.number] = resolve(unknown.value);
}

/// From now on `to` speaks for both. Both are representatives.
void Unifier::link(const Type& from, const Type& to) {
  Unknown &first = unknowns_.at(from), &second = unknowns_.at(to);
  if (first.owner != nullptr && !second.value && second.owner == nullptr) return link(to, from);
  if (first.owner != nullptr && (second.value || second.owner == first.owner))
    throw Clash{fmt::format("{} is a parameter, and must stand for any type", from)};
  adopt_parts(first, to);
  first.value = to;
}

void Unifier::bind(const Type& var, const Type& value) {
  Unknown& unknown = unknowns_.at(var);
  if (unknown.owner != nullptr)
    throw Clash{fmt::format("{} is a parameter, and must stand for any type", var)};
  adopt_parts(unknown, value);
  auto hint = hints_.types.find(unknown.number);
  unknown.value = hint != hints_.types.end() ? loosened(value, hint->second) : value;
  hide_sizes(unknown);
}

void Unifier::absorb(Unknown& into, const Type& actual) {
  Type narrower = into.value;
  bool outer = std::exchange(has_widened_, false);
  into.value = unify(actual, narrower, Fit::Widens);
  if (into.value != narrower) adopt_parts(into, into.value);
  if (std::exchange(has_widened_, outer)) note_widened(into);
}

bool Unifier::bind_size(const Dim& actual, const Dim& expected) {
  auto try_to_bind = [this](const Dim& size, const Dim& value) {
    auto found = sizes_.find(size);
    if (found == sizes_.end() || mentions(value, size)) return false;
    found->second = {value, found->second.number, calls_};
    return true;
  };
  return try_to_bind(expected, actual) || (expected != any_size() && try_to_bind(actual, expected));
}

bool Unifier::widen_size(const Dim& size) {
  auto found = sizes_.find(size);
  if (found == sizes_.end()) return false;
  if (widen_size(found->second.value)) return true;
  if (found->second.bound_in == calls_) return false;
  found->second.value = any_size();
  hints_.sizes.insert(found->second.number);
  return is_void_ = true;
}

ShapeType Unifier::unify_shapes(const ShapeType& actual, ShapeType expected, Fit fit) {
  if (actual.rank >= 0 && expected.rank >= 0 && actual.rank != expected.rank) throw Clash{};
  if (!actual.dims && fit == Fit::Widens && (expected.dims || expected.rank > actual.rank)) {
    has_widened_ = true;
    return {{}, actual.rank};
  }
  if (!actual.dims || !expected.dims) return expected;
  for (int64_t axis = 0; axis < actual.rank; ++axis) {
    Dim a = resolve((*actual.dims)[axis]), b = resolve((*expected.dims)[axis]);
    if (a == b || b == any_size() || bind_size(a, b)) continue;
    if (fit == Fit::Fixed && widen_size((*expected.dims)[axis])) continue;
    if (fit == Fit::Widens) {
      (*expected.dims)[axis] = any_size();
      has_widened_ = true;
    } else if (a != any_size() && is_false(eq(a, b))) {
      throw Clash{"hint: to let a size vary, annotate it as ?"};
    }
  }
  return expected;
}

TensorType Unifier::unify_tensors(const TensorType& actual, TensorType expected, Fit fit) {
  if (actual.dtype_var || expected.dtype_var) {
    unify(dtype_part(actual), dtype_part(expected), Fit::Fixed);
  } else if (actual.dtype != expected.dtype && actual.dtype != DType::Unknown &&
             expected.dtype != DType::Unknown) {
    throw Clash{};
  }
  if (!actual.device.empty() && !expected.device.empty() && actual.device != expected.device) throw Clash{};
  if (actual.shape_var.as<TypeVar>() != nullptr || expected.shape_var.as<TypeVar>() != nullptr) {
    unify(shape_part(actual), shape_part(expected), Fit::Fixed);
    return expected;
  }
  ShapeType shape = unify_shapes({actual.dims, actual.rank}, {expected.dims, expected.rank}, fit);
  expected.dims = std::move(shape.dims);
  expected.rank = shape.rank;
  return expected;
}

FuncType Unifier::unify_functions(const Type& actual, FuncType expected, Fit fit) {
  FuncType given = instantiate(actual).get<FuncType>();
  if (given.params.size() != expected.params.size()) throw Clash{};
  for (size_t i = 0; i < given.params.size(); ++i) {
    // What is passed later to the one must reach the other.
    bool are_unknowns = find(given.params[i]) != nullptr && find(expected.params[i]) != nullptr;
    are_unknowns ? tie(given.params[i], expected.params[i])
                 : void(unify(expected.params[i], given.params[i], Fit::Fixed));
  }
  if (given.result && expected.result) expected.result = unify(given.result, expected.result, fit);
  return expected;
}

void Unifier::tie(const Type& a, const Type& b) {
  Unknown *first = find(a), *second = find(b);
  if (first == second && first != nullptr) return;
  if (first != nullptr && second != nullptr && !second->value)
    return link(representative(b), representative(a));
  unify(a, b, Fit::Fixed);
  unify(b, a, Fit::Fixed);
  if (first != nullptr && second != nullptr && find(a) != find(b)) {
    find(b)->was_read |= find(a)->was_read;
    link(representative(a), representative(b));
  }
}

Types Unifier::unify_all(const Types& actual, const Types& expected, Fit fit) {
  if (actual.size() != expected.size()) throw Clash{};
  return map(iota(0, std::ssize(actual)), [&](int64_t i) { return unify(actual[i], expected[i], fit); });
}

Type Unifier::unify_parts(const Type& actual, const Type& expected, Fit fit) {
  if (actual.kind() != expected.kind()) throw Clash{};
  auto updated = [&]<class Node, class... Members>(Node node, Members Node::*... members) {
    return ((node.*members == expected.get<Node>().*members) && ...) ? expected : Type::make(std::move(node));
  };
  switch (actual.kind()) {
    case NodeKind::TensorType:
      return updated(unify_tensors(actual.get<TensorType>(), expected.get<TensorType>(), fit),
                     &TensorType::dims, &TensorType::rank);
    case NodeKind::ShapeType:
      return updated(unify_shapes(actual.get<ShapeType>(), expected.get<ShapeType>(), fit), &ShapeType::dims,
                     &ShapeType::rank);
    case NodeKind::TupleType:
      return updated(
          TupleType{unify_all(actual.get<TupleType>().items, expected.get<TupleType>().items, fit)},
          &TupleType::items);
    case NodeKind::ArrayType:
      return updated(
          ArrayType{unify(actual.get<ArrayType>().element, expected.get<ArrayType>().element, fit)},
          &ArrayType::element);
    case NodeKind::RefType:
      return tie(actual.get<RefType>().content, expected.get<RefType>().content), expected;
    case NodeKind::FuncType:
      return updated(unify_functions(actual, expected.get<FuncType>(), fit), &FuncType::result);
    case NodeKind::DataType: {
      const auto& [name, args] = expected.get<DataType>();
      if (actual.get<DataType>().name != name) throw Clash{};
      return updated(DataType{name, unify_all(actual.get<DataType>().args, args, fit)}, &DataType::args);
    }
    default: throw Clash{};
  }
}

Type Unifier::unify(const Type& actual, const Type& expected, Fit fit) {
  require_stack();
  Unknown *source = find(actual), *target = find(expected);
  if (actual == expected || (source == target && source != nullptr)) return expected;
  // An open source may be the result of a relation that is still waiting. When that comes, it must flow on.
  if (source != nullptr && !source->value && target != nullptr) {
    link(representative(actual), representative(expected));
  } else if (source != nullptr && !source->value) {
    bind(representative(actual), expected);
    source->was_read = true;
    return fit == Fit::Widens ? actual : expected;
  } else if (target == nullptr) {
    return unify_parts(head(actual), expected, fit);
  } else if (!target->value) {
    bind(representative(expected), head(actual));
  } else if (expected.get<TypeVar>().stands_for == Kind::Type) {
    absorb(*target, head(actual));
  } else {
    unify(head(actual), head(expected), Fit::Fixed);
  }
  return expected;
}

void Unifier::flow(const Type& actual, const Type& expected) {
  try {
    unify(actual, expected, Fit::Fixed);
  } catch (const Clash& clash) {
    std::vector<std::string> shown = to_strings({resolve(expected), resolve(actual)});
    Error error(ErrorKind::Type, "expected {}, but got {}", shown[0], shown[1]);
    throw clash.reason.empty() ? error : error.note(clash.reason);
  }
}

}  // namespace ferrule::ir
