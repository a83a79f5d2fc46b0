#include "import/onnx/node.h"

namespace ferrule::import::onnx {

const Item& Node::item(size_t i) const {
  if (!has_input(i)) throw error("input {} is missing", i);
  return inputs_[i];
}

Value Node::input(size_t i) const {
  if (!item(i).tensor)
    throw Error(ErrorKind::Type, "{}: input {} must be a tensor, not a sequence", op_type(), i);
  return item(i).tensor;
}

Values Node::inputs() const {
  return map(iota(0, std::max<int64_t>(std::ssize(inputs_), 1)), [&](int64_t i) { return input(i); });
}

Values Node::sequence(size_t i) const {
  if (const std::optional<Values>& items = item(i).sequence) return *items;
  throw Error(ErrorKind::Type, "{}: input {} must be a sequence, not a tensor", op_type(), i);
}

Dims Node::known(size_t i, std::string_view role) const {
  if (std::optional<Dims> elements = builder().contents(input(i).atom(), /*most=*/1 << 16)) return *elements;
  throw Error(ErrorKind::Unsupported,
              "{}: its {} (input {}, {}) depends on data, and must be known while compiling", op_type(), role,
              i, quote(proto_.inputs[i]))
      .hint("constants and arithmetic on shapes are known");
}

Dims Node::sizes(size_t i, std::string_view role) const {
  if (!is_integer(input(i).dtype()))
    throw Error(ErrorKind::Type, "{}: its {} must be integers, not {}", op_type(), role, input(i).dtype());
  return map(known(i, role), [](const Dim& element) { return cast(DType::I64, element); });
}

Dim Node::known_scalar(size_t i, std::string_view role) const {
  if (input(i).count() != 1)
    throw error("its {} must be one number, not {}", role, bracketed(input(i).shape()));
  return known(i, role)[0];
}

Ints Node::integers(size_t i, std::string_view role) const { return fixed(sizes(i, role), role); }

std::optional<Ints> Node::attr_or_input(std::string_view name, size_t i) {
  if (has_attr(name)) return ints_attr(name);
  return has_input(i) ? std::optional(integers(i, name)) : std::nullopt;
}

bool Node::has_attr(std::string_view name) const {
  return std::ranges::find(proto_.attributes, name, &AttributeProto::name) != proto_.attributes.end();
}

void Node::ignore(std::string_view name) {
  for (size_t i = 0; i < read_.size(); ++i) read_[i] = read_[i] || proto_.attributes[i].name == name;
}

const AttributeProto* Node::find(std::string_view name, AttributeProto::Type type, bool required) {
  auto attribute = std::ranges::find(proto_.attributes, name, &AttributeProto::name);
  if (attribute == proto_.attributes.end()) {
    if (required) throw error("attribute {} is missing", name);
    return nullptr;
  }
  if (attribute->type != type)
    throw Error(ErrorKind::Type, "{}: attribute {} has the wrong type", op_type(), name);
  read_[attribute - proto_.attributes.begin()] = true;
  return &*attribute;
}

int64_t Node::int_attr(std::string_view name, std::optional<int64_t> absent) {
  const AttributeProto* attribute = find(name, AttributeProto::Int, !absent);
  return attribute != nullptr ? attribute->integers[0] : absent.value_or(0);
}

double Node::float_attr(std::string_view name, std::optional<double> absent) {
  const AttributeProto* attribute = find(name, AttributeProto::Float, !absent);
  return attribute != nullptr ? attribute->floats[0] : absent.value_or(0);
}

std::string Node::string_attr(std::string_view name, std::optional<std::string> absent) {
  const AttributeProto* attribute = find(name, AttributeProto::String, !absent);
  return attribute != nullptr ? std::string(attribute->bytes) : std::move(absent).value_or("");
}

std::string Node::choice(std::string_view name, const std::vector<std::string>& choices) {
  return one_of(name, string_attr(name, choices[0]), choices);
}

Ints Node::ints_attr(std::string_view name, std::optional<Ints> absent) {
  const AttributeProto* attribute = find(name, AttributeProto::Integers, !absent);
  return attribute != nullptr ? attribute->integers : std::move(absent).value_or(Ints());
}

std::vector<double> Node::floats_attr(std::string_view name) {
  return find(name, AttributeProto::Floats, true)->floats;
}

Value Node::tensor_attr(std::string_view name) {
  return {builder(), ir::make_constant(around_.tensors.read(
                         decode_tensor(find(name, AttributeProto::Tensor, true)->bytes)))};
}

Items Node::inline_graph(std::string_view name) {
  return around_.import_subgraph(find(name, AttributeProto::Graph, true)->bytes);
}

void Node::require_all_read() const {
  for (size_t i = 0; i < read_.size(); ++i) {
    if (!read_[i]) throw unsupported("attribute " + quote(proto_.attributes[i].name));
  }
}

}  // namespace ferrule::import::onnx
