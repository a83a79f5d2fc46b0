#include "ir/text/print_type.h"

#include "arith/print.h"
#include "ir/text/lexer.h"
#include "support/overloaded.h"
#include "support/stack.h"

namespace ferrule::ir {

const std::string& Names::of(const void* thing, const std::string& wanted) {
  auto [at, is_new] = names_.try_emplace(thing, wanted);
  while (is_new && (at->second.empty() || !taken_.insert(at->second).second)) {
    bool takes_letter = wanted.empty() && !letters_.empty();
    at->second = takes_letter ? std::string(1, letters_[0])
                              : wanted + (wanted.empty() ? "" : "_") + std::to_string(next_++);
    letters_.remove_prefix(takes_letter ? 1 : 0);
  }
  return at->second;
}

std::string spell(std::string_view name) { return is_plain_name(name) ? std::string(name) : quote(name); }

std::string spell_capitalised(std::string_view name) {
  return is_capitalised(name) ? std::string(name) : "!" + quote(name);
}

std::string TypePrinter::dim(const Dim& size) {
  if (size == any_size()) return "?";
  return to_string(size, [&](const Dim& var) {
    const std::string& name = sizes_.of(&*var, var->name);
    bool reserved = contains(std::array{"true", "false", "inf", "nan"}, name) || std::isdigit(name[0]) != 0;
    return is_plain_name(name) && !reserved ? name : "$" + quote(name);
  });
}

std::string TypePrinter::dims(const Dims& sizes) {
  return "[" + join(sizes, ", ", [&](const Dim& size) { return dim(size); }) + "]";
}

std::string TypePrinter::attr(const Attr& value) {
  return std::visit(
      Overloaded{[](std::monostate) -> std::string { return "none"; },
                 [&](const Dims& sizes) { return dims(sizes); },
                 [](const Ints& list) { return bracketed(list); },
                 [](const std::string& text) { return quote(text); },
                 [](double real) { return literal(arith::real(DType::F64, real)); },
                 [](DType dtype) { return dtype == DType::Unknown ? "unknown" : to_string(dtype); },
                 [](const auto& other) { return fmt::format("{}", other); }},
      value);
}

std::string TypePrinter::any_attr(const Attr& value) {
  return (std::holds_alternative<Dims>(value) ? "shape" : "") + attr(value);
}

std::string TypePrinter::type_var(const Type& var, Kind usual) {
  const auto& [name, kind] = expect<TypeVar>(var, "a type parameter");
  return "'" + spell(type_vars_.of(var.identity(), name)) + (kind == usual ? "" : ": " + to_string(kind));
}

std::string TypePrinter::types(const Types& types) {
  return join(types, ", ", [&](const Type& item) { return type(item); });
}

std::string TypePrinter::result(const Type& type) {
  return type.as<FuncType>() != nullptr ? "(" + this->type(type) + ")" : this->type(type);
}

std::string TypePrinter::parameters(const Types& types, const Dims& sizes) {
  if (types.empty() && sizes.empty()) return "";
  std::vector<std::string> names = map(types, [&](const Type& var) { return type_var(var, Kind::Type); });
  return "<" + join(concat(names, map(sizes, [&](const Dim& size) { return dim(size); }))) + ">";
}

std::string TypePrinter::constraints(const Types& relations) {
  return relations.empty() ? "" : " where (" + types(relations) + ")";
}

std::string TypePrinter::definition(const TypeDef& definition) {
  std::string text = parameters(definition.type_params);
  return text + " { " +
         join(definition.constructors, ", ",
              [&](const Constructor& constructor) {
                return spell_capitalised(constructor.name) +
                       (constructor.params.empty() ? "" : "(" + types(constructor.params) + ")");
              }) +
         " }";
}

std::string TypePrinter::shape(const std::optional<Dims>& sizes, int64_t rank, const Ref& variable) {
  if (sizes) return dims(*sizes);
  std::string known = rank == -1 ? "" : fmt::format("rank={}", rank);
  if (!variable) return "[" + (known.empty() ? "..." : known) + "]";
  std::string name =
      variable.as<Var>() != nullptr ? variable_(Expr(variable)) : type_var(Type(variable), Kind::Shape);
  return "[" + name + (known.empty() ? "" : ", " + known) + "]";
}

std::string TypePrinter::tensor(const TensorType& tensor) {
  std::string text = tensor.dtype_var                 ? type_var(tensor.dtype_var, Kind::BaseType)
                     : tensor.dtype == DType::Unknown ? "tensor"
                                                      : to_string(tensor.dtype);
  text += shape(tensor.dims, tensor.rank, tensor.shape_var);
  return tensor.device.empty() ? text : text + " on " + quote(tensor.device);
}

std::string TypePrinter::relation(const TypeRelation& relation) {
  const std::string& name = relation.name;
  bool is_word = is_plain_name(name) && std::isalpha(name[0]) != 0 &&
                 !contains(std::array{"fn", "type", "true", "false", "inf", "nan"}, name);
  int64_t inputs = std::clamp<int64_t>(relation.inputs, 0, std::ssize(relation.args));
  std::string text = (is_word ? name : "!" + quote(name)) + "(" + types(sublist(relation.args, 0, inputs));
  text += " -> " + types(sublist(relation.args, inputs, std::ssize(relation.args)));
  if (relation.attrs.empty()) return text + ")";
  return text + "; " +
         join(relation.attrs, ", ",
              [&](const NamedAttr& named) {
                bool is_bare = is_plain_name(named.name) && std::isdigit(named.name[0]) == 0;
                return (is_bare ? named.name : quote(named.name)) + "=" + any_attr(named.value);
              }) +
         ")";
}

std::string TypePrinter::type(const Type& type) {
  if (!type) return "_";
  require_stack();
  if (depth_++ == 0) parts_ = 0;
  if (++parts_ > 1 << 22) throw Error(ErrorKind::Unsupported, "a type is too large to write out");
  std::string text;
  if (const auto* t = type.as<TensorType>()) {
    text = tensor(*t);
  } else if (const auto* s = type.as<ShapeType>()) {
    text = "shape" + shape(s->dims, s->rank);
  } else if (const auto* tuple = type.as<TupleType>()) {
    text = "(" + types(tuple->items) + (tuple->items.size() == 1 ? ",)" : ")");
  } else if (const auto* array = type.as<ArrayType>()) {
    text = "array[" + this->type(array->element) + "]";
  } else if (const auto* ref = type.as<RefType>()) {
    text = "ref[" + this->type(ref->content) + "]";
  } else if (const auto* f = type.as<FuncType>()) {
    text = "fn" + parameters(f->type_params, f->size_params);
    text += "(" + types(f->params) + ") -> ";
    text += result(f->result);
    text += constraints(f->constraints);
  } else if (const auto* data = type.as<DataType>()) {
    text = spell_capitalised(data->name) + (data->args.empty() ? "" : "[" + types(data->args) + "]");
  } else if (const auto* r = type.as<TypeRelation>()) {
    text = relation(*r);
  } else if (const auto* d = type.as<TypeDef>()) {
    text = "type" + definition(*d);
  } else if (const auto* number = type.as<Number>()) {
    text = literal(number->value);
  } else {
    text = type_var(type, Kind::Type);
  }
  --depth_;
  return text;
}

}  // namespace ferrule::ir
