#include "ir/types/relations.h"

#include "ir/text.h"
#include "ir/types/op_rule.h"

namespace ferrule::ir {
namespace {

Type broadcast_relation(const TypeRelation& relation) {
  static const OpDef rule{.name = "Broadcast",
                          .min_operands = 2,
                          .max_operands = 2,
                          .fusion = Fusion::Elementwise,
                          .infer = [](const Attrs&, TypeContext& ctx) {
                            return TensorInfo{ctx.common_dtype(), ctx.broadcast(ctx[0].shape, ctx[1].shape)};
                          }};
  return infer_op(rule, {}, sublist(relation.args, 0, 2));
}

Type item_of(const TypeRelation& relation) {
  const int64_t* index =
      relation.attrs.size() == 1 ? std::get_if<int64_t>(&relation.attrs[0].value) : nullptr;
  if (index == nullptr) throw Error(ErrorKind::Value, "Item needs an index");
  const auto* tuple = relation.args[0].as<TupleType>();
  if (tuple == nullptr || *index < 0 || *index >= std::ssize(tuple->items))
    throw Error(ErrorKind::Type, "expected a tuple with an item {}, but got {}", *index, relation.args[0]);
  return tuple->items[*index];
}

Type change_first_axis(const Type& input, int64_t added) {
  const auto* tensor = input.as<TensorType>();
  if (tensor == nullptr || (tensor->rank == 0 && added < 0))
    throw Error(ErrorKind::Type, "expected a tensor{}, but got {}", added < 0 ? " with an axis" : "", input);
  TensorType result{tensor->dtype, {}, tensor->rank < 0 ? -1 : tensor->rank + added, {}, tensor->device};
  if (tensor->dims)
    result.dims = added > 0 ? concat({any_size()}, *tensor->dims) : sublist(*tensor->dims, 1, tensor->rank);
  return Type::make(std::move(result));
}

Type sizes_relation(const TypeRelation& relation) {
  const auto& wanted = expect<ShapeType>(relation.args[1], "the second argument of Sizes");
  int64_t count = -1;
  const auto* tensor = relation.args[0].as<TensorType>();
  const auto* shape = relation.args[0].as<ShapeType>();
  bool fits = shape != nullptr || (tensor != nullptr && tensor->rank <= 1 &&
                                   (is_integer(tensor->dtype) || tensor->dtype == DType::Unknown));
  if (shape != nullptr) count = shape->rank;
  if (tensor != nullptr && tensor->dims) count = as_int(product(*tensor->dims)).value_or(-1);
  if (!fits || (count >= 0 && wanted.rank >= 0 && count != wanted.rank))
    throw Error(ErrorKind::Type, "expected the sizes for {}, but got {}", relation.args[1], relation.args[0]);
  return relation.args[1];
}

struct NamedRelation {
  std::string_view name;
  int64_t inputs;
  Type (*apply)(const TypeRelation&);
};

constexpr std::array<NamedRelation, 5> named_relations = {{
    {"Broadcast", 2, broadcast_relation},
    {item_relation, 1, item_of},
    {"Sizes", 2, sizes_relation},
    {"Stack", 1, [](const TypeRelation& relation) { return change_first_axis(relation.args[0], 1); }},
    {"Unstack", 1, [](const TypeRelation& relation) { return change_first_axis(relation.args[0], -1); }},
}};

const NamedRelation* find_relation(std::string_view name) {
  const auto* found = std::ranges::find(named_relations, name, &NamedRelation::name);
  return found != named_relations.end() ? found : nullptr;
}

Attrs attrs_of(const OpDef& op, const TypeRelation& relation) {
  Attrs attrs = op.defaults();
  for (const auto& [name, value] : relation.attrs) attrs[op.attr_position(name)] = value;
  return attrs;
}

}  // namespace

void require_relation(const std::string& name) {
  if (name == identity_relation || find_relation(name) != nullptr || find_op(name) != nullptr) return;
  throw Error(ErrorKind::Value, "there is no relation {}", quote(name))
      .hint(fmt::format(
          "the relations are {}, {} and the operators", identity_relation,
          join(named_relations, ", ", [](const NamedRelation& r) { return std::string(r.name); })));
}

Type apply_relation(const TypeRelation& relation) {
  if (const NamedRelation* named = find_relation(relation.name)) {
    if (relation.inputs != named->inputs)
      throw Error(ErrorKind::Type, "{} has {} inputs, not {}", named->name, named->inputs, relation.inputs);
    return named->apply(relation);
  }
  require_relation(relation.name);
  const OpDef& op = op_named(relation.name);
  return infer_op(op, attrs_of(op, relation), sublist(relation.args, 0, relation.inputs));
}

Types suggest_inputs(const TypeRelation& relation, const Types& decided) {
  const OpDef* op = find_op(relation.name);
  return op != nullptr && op->suggest && decided[0] ? op->suggest(attrs_of(*op, relation), decided) : Types();
}

}  // namespace ferrule::ir
