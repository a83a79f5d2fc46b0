#include "ir/walk.h"

#include <unordered_set>

#include "support/interrupt.h"
#include "support/stack.h"

namespace ferrule::ir {
namespace {

struct ChildFinder {
  const std::function<void(const Ref&, bool)>& on_node;
  const std::function<void(const Dim&, bool)>& on_dim;

  template <class T>
  void find(const T& value, bool is_binder) const {
    if constexpr (node_handle<T>) {
      if (value) on_node(value, is_binder);
    } else if constexpr (std::same_as<T, Dim>) {
      if (on_dim) on_dim(value, is_binder);
    } else if constexpr (std::same_as<T, Attr>) {
      if (const auto* dims = std::get_if<Dims>(&value)) find(*dims, is_binder);
    } else if constexpr (is_optional<T>) {
      if (value) find(*value, is_binder);
    } else if constexpr (requires { value.second; }) {
      find(value.second, is_binder);
    } else if constexpr (std::ranges::range<T> && !std::same_as<T, std::string>) {
      for (const auto& item : value) find(item, is_binder);
    } else if constexpr (has_fields<T>) {
      for_each_field(value, [this](const char*, const auto& field, auto... tags) {
        this->find(field, (std::same_as<decltype(tags), Binds> || ...));
      });
    }
  }
};

class TypeRewriter {
 public:
  explicit TypeRewriter(const TypeRewrite& rewrite) : rewrite_(rewrite) {}

  Type rewrite(const Type& type) {
    if (!type) return type;
    if (type.kind() == NodeKind::TypeVar) return variable(type);
    if (const auto* tensor = type.as<TensorType>()) return rewrite_tensor(type, *tensor);
    // Shared parts are rewritten once, but whoever reads the result will meet each every time.
    if (auto known = done_.find(type); known != done_.end()) {
      count(known->second.second);
      return known->second.first;
    }
    require_stack();
    int64_t before = parts_;
    count(1);
    Type result = rewrite_parts(type);
    done_.emplace(type, std::pair(result, parts_ - before));
    return result;
  }

 private:
  void count(int64_t parts) {
    parts_ += parts;
    if (parts_ > 1 << 20) throw Error(ErrorKind::Unsupported, "a type has over a million parts");
  }

  Type variable(const Type& var) {
    Type replacement = var && rewrite_.variable ? rewrite_.variable(var) : Type();
    if (!replacement || replacement == var) return var;
    return rewrite_.descends ? rewrite(replacement) : replacement;
  }

  bool update(Type& type) {
    Type old = std::exchange(type, rewrite(type));
    return old != type;
  }

  bool update(Dim& dim) const {
    if (!rewrite_.dim) return false;
    Dim old = std::exchange(dim, rewrite_.dim(dim));
    return old != dim;
  }

  bool update(NamedAttr& attr) {
    auto* dims = std::get_if<Dims>(&attr.value);
    return dims != nullptr && update(*dims);
  }

  bool update(std::optional<Dims>& dims) { return dims && update(*dims); }

  template <class T>
  bool update(std::vector<T>& items) {
    bool changed = false;
    for (T& item : items) changed = update(item) || changed;
    return changed;
  }

  template <class T, class... Members>
  Type with_parts(const Type& type, Members T::*... members) {
    T copy = type.get<T>();
    bool changed = false;
    ((changed = update(copy.*members) || changed), ...);
    return changed ? Type::make(std::move(copy), type.origin()) : type;
  }

  Type rewrite_parts(const Type& type) {
    switch (type.kind()) {
      case NodeKind::ShapeType: return with_parts(type, &ShapeType::dims);
      case NodeKind::TupleType: return with_parts(type, &TupleType::items);
      case NodeKind::ArrayType: return with_parts(type, &ArrayType::element);
      case NodeKind::RefType: return with_parts(type, &RefType::content);
      case NodeKind::FuncType:
        return with_parts(type, &FuncType::params, &FuncType::result, &FuncType::constraints);
      case NodeKind::DataType: return with_parts(type, &DataType::args);
      case NodeKind::TypeRelation: return with_parts(type, &TypeRelation::args, &TypeRelation::attrs);
      default: return type;
    }
  }

  Type rewrite_tensor(const Type& type, TensorType tensor) {
    bool changed = update(tensor.dims);
    if (Type shape = variable(Type(tensor.shape_var)); shape != tensor.shape_var) {
      changed = true;
      tensor.shape_var = shape;
      if (const auto* known = shape.as<ShapeType>())
        tensor = {tensor.dtype, known->dims, known->rank, {}, tensor.device, tensor.dtype_var};
    }
    if (Type dtype = variable(tensor.dtype_var); dtype != tensor.dtype_var) {
      changed = true;
      const auto* known = dtype.as<TensorType>();
      tensor.dtype_var = known != nullptr ? Type() : dtype;
      if (known != nullptr) tensor.dtype = known->dtype;
    }
    return changed ? Type::make(std::move(tensor), type.origin()) : type;
  }

  const TypeRewrite& rewrite_;
  std::unordered_map<Type, std::pair<Type, int64_t>> done_;
  int64_t parts_ = 0;
};

}  // namespace

void for_each_child(const Ref& parent, const std::function<void(const Ref&, bool)>& on_node,
                    const std::function<void(const Dim&, bool)>& on_dim) {
  dispatch(parent, [&](const auto& fields) { ChildFinder{on_node, on_dim}.find(fields, false); });
}

void walk(const Ref& root, const std::function<bool(const Ref&)>& enter) {
  std::unordered_set<Ref> seen;
  std::vector<const Ref*> pending;
  if (root) pending.push_back(&root);
  while (!pending.empty()) {
    allow_interrupt();
    const Ref& next = *pending.back();
    pending.pop_back();
    if (!seen.insert(next).second || !enter(next)) continue;
    auto first = std::ssize(pending);
    for_each_child(next, [&](const Ref& child, bool) { pending.push_back(&child); });
    std::reverse(pending.begin() + first, pending.end());
  }
}

void for_each_use(const Expr& e, const std::function<void(const Expr&)>& use) {
  if (e.as<Var>() != nullptr) return use(e);
  const auto* call = e.as<OpCall>();
  if (call != nullptr && std::ranges::none_of(call->args, is_compound, &Ref::kind)) {
    for (const Expr& arg : call->args) {
      if (arg.as<Var>() != nullptr) use(arg);
    }
    return;
  }
  walk(e, [&](const Ref& node) {
    if (node.as<Var>() != nullptr) use(Expr(node));
    return is_compound(node.kind());
  });
}

Variables free_variables(const Ref& root) {
  Variables all;
  std::unordered_set<Ref> bound;
  std::unordered_map<Dim, bool> is_size_bound;
  auto note_sizes = [&](const Dim& dim, bool is_binder) {
    for (const Dim& size : find_all(dim, arith::Op::Var))
      is_size_bound[size] |= is_binder || size == any_size();
  };
  auto bind_sizes = [&](const Type& type) {
    rewrite_type(type, {.dim = [&](const Dim& dim) { return note_sizes(dim, true), dim; }});
  };
  auto note_binder = [&](const Ref& child, bool is_binder) {
    if (!is_binder) return;
    bound.insert(child);
    for (const Expr& var : variables_of(Pattern(child))) {
      bound.insert(var);
      bind_sizes(var.get<Var>().type);
    }
  };
  walk(root, [&](const Ref& node) {
    if (node.as<Var>() != nullptr) all.values.emplace_back(node);
    if (node.as<TypeVar>() != nullptr) all.types.emplace_back(node);
    if (const auto* narrow = node.as<Narrow>()) bind_sizes(narrow->type);
    for_each_child(node, note_binder, note_sizes);
    return true;
  });
  auto is_bound_here = [&](const Ref& var) { return bound.contains(var); };
  std::erase_if(all.values, is_bound_here);
  std::erase_if(all.types, is_bound_here);
  for (const auto& [size, is_bound] : is_size_bound) {
    if (!is_bound) all.sizes.push_back(size);
  }
  std::ranges::sort(all.sizes, {}, [](const Dim& size) { return size->value; });
  return all;
}

Type rewrite_type(const Type& type, const TypeRewrite& rewrite) {
  return TypeRewriter(rewrite).rewrite(type);
}

Dim replace_sizes(const Dim& dim, const std::function<Dim(const Dim& size)>& replacement) {
  if (is_const(dim) || dim == any_size()) return dim;
  if (dim->op == arith::Op::Var) return replacement(dim);
  arith::Substitution changes;
  for (const Dim& size : find_all(dim, arith::Op::Var)) {
    Dim replaced = size == any_size() ? size : replacement(size);
    if (replaced == any_size()) return replaced;
    if (replaced != size) changes.emplace(size, replaced);
  }
  return changes.empty() ? dim : substitute(dim, std::move(changes));
}

Type substitute(const Type& type, const TypeSubstitution& types, const arith::Substitution& sizes) {
  auto look_up = [](const auto& table, const auto& key) {
    auto found = table.find(key);
    return found != table.end() ? found->second : key;
  };
  return rewrite_type(type, {[&](const Type& var) { return look_up(types, var); },
                             [&](const Dim& dim) {
                               return replace_sizes(dim,
                                                    [&](const Dim& size) { return look_up(sizes, size); });
                             }});
}

Type forget_sizes(const Type& type, const std::function<bool(const Dim& size)>& keeps) {
  return rewrite_type(type, {.dim = [&](const Dim& dim) {
                        return replace_sizes(
                            dim, [&](const Dim& size) { return keeps(size) ? size : any_size(); });
                      }});
}

Attr map_dims(Attr attr, const std::function<Dim(const Dim&)>& change) {
  if (auto* dims = std::get_if<Dims>(&attr)) *dims = map(*dims, change);
  return attr;
}

}  // namespace ferrule::ir
