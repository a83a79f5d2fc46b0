#include "import/onnx/node.h"

#include "import/onnx/converters.h"
#include "import/onnx/order.h"

namespace ferrule::import::onnx {

bool Node::has_input(size_t i) const {
  known_inputs_ = std::max(known_inputs_, i + 1);
  return i < inputs_.size() && inputs_[i];
}

const Item& Node::item(size_t i) const {
  if (!has_input(i)) throw error("input {} is missing", i);
  return inputs_[i];
}

Items Node::items(size_t first) const {
  known_inputs_ = inputs_.size();
  return sublist(inputs_, static_cast<int64_t>(std::min(first, inputs_.size())), std::ssize(inputs_));
}

Values Node::inputs() const {
  return map(iota(0, std::max<int64_t>(std::ssize(inputs_), 1)), [&](int64_t i) { return input(i); });
}

Value Node::scalar_input(size_t i, std::string_view role) const {
  if (is_false(eq(input(i).count(), 1)))
    throw error("its {} must be one number, not {}", role, bracketed(input(i).shape()));
  return reshape(input(i), {});
}

void Node::refuse_input(size_t i, std::string_view name) const {
  if (has_input(i)) throw unsupported(fmt::format("input {}", name));
}

Items Node::convert_as(std::string_view op, Items inputs) {
  size_t known_inputs = known_inputs_;
  std::swap(inputs_, inputs);
  Items results = all_converters().at(op).convert(*this);
  std::swap(inputs_, inputs);
  known_inputs_ = known_inputs;
  return results;
}

Dims Node::sizes(size_t i, std::string_view role, Sign sign) const {
  Value x = input(i);
  if (!is_integer(x.dtype()))
    throw Error(ErrorKind::Type, "{}: its {} must be integers, not {}", op_type(), role, x.dtype());
  int64_t count = settle(x.count(), fmt::format("length of the {}", role));
  return count <= ir::Builder::small_count ? read_integers(reshape(x, {count}), sign) : known(x, role);
}

Dim Node::size(size_t i, std::string_view role) const {
  return read_integers(cast(DType::I64, scalar_input(i, role)), Sign::NonNegative)[0];
}

std::string Node::describe_role(std::string_view role) const {
  return fmt::format("the {} of {}", role, describe(proto_));
}

Dims Node::known(const Value& x, std::string_view role) const {
  return around_.ports.elements_of(x, describe_role(role));
}

Ints Node::integers(const Value& x, std::string_view role) const {
  if (is_float(x.dtype()))
    throw Error(ErrorKind::Type, "{}: its {} must be integers, not {}", op_type(), role, x.dtype());
  return map(known(x, role), [&](const Dim& element) { return settle(element, role); });
}

std::optional<int64_t> Node::try_settle(const Dim& formula, std::string_view role) const {
  return is_const(formula) ? formula->value : around_.ports.value_of(formula, describe_role(role));
}

int64_t Node::settle(const Dim& formula, std::string_view role) const {
  if (std::optional<int64_t> value = try_settle(formula, role)) return *value;
  throw Error(ErrorKind::Unsupported, "{}: its {} must be known while compiling, but depends on data",
              op_type(), role);
}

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

void Node::require_attr(std::string_view name, int64_t value) {
  if (int_attr(name, value) != value) throw unsupported(fmt::format("{} = {}", name, int_attr(name)));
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

int64_t Node::count_attr(std::string_view name, std::optional<int64_t> absent) {
  int64_t count = int_attr(name, absent);
  if (count < 1 || count > INT32_MAX) throw error("{} cannot be {}", name, count);
  return count;
}

std::vector<double> Node::floats_attr(std::string_view name, std::optional<std::vector<double>> absent) {
  const AttributeProto* attribute = find(name, AttributeProto::Floats, !absent);
  return attribute != nullptr ? attribute->floats : std::move(absent).value_or(std::vector<double>());
}

Names Node::strings_attr(std::string_view name, Names absent) {
  if (const AttributeProto* attribute = find(name, AttributeProto::Strings, false)) return attribute->strings;
  return absent;
}

Item Node::word_attr(std::string_view name, std::optional<std::string_view> absent) {
  const AttributeProto* attribute = find(name, AttributeProto::String, !absent);
  int64_t number =
      around_.ports.vocabulary().number_of(attribute != nullptr ? attribute->bytes : absent.value_or(""));
  return ElementType::strings().hold(scalar(number));
}

Item Node::words_attr(std::string_view name) {
  auto number_of = [this](std::string_view word) { return around_.ports.vocabulary().number_of(word); };
  return ElementType::strings().hold(
      vector(map(find(name, AttributeProto::Strings, true)->strings, number_of)));
}

Item Node::tensor_attr(std::string_view name) {
  return around_.tensors.read(decode_tensor(find(name, AttributeProto::Tensor, true)->bytes));
}

Subgraph Node::graph_attr(std::string_view name) {
  return around_.open_subgraph(find(name, AttributeProto::Graph, true)->bytes);
}

void Node::require_all_read() const {
  for (size_t i = 0; i < read_.size(); ++i) {
    // ONNX reserves names that start with two underscores for the notes of tools.
    std::string_view name = proto_.attributes[i].name;
    if (!read_[i] && !name.starts_with("__")) throw unsupported("attribute " + quote(name));
  }
  for (size_t i = known_inputs_; i < inputs_.size(); ++i) refuse_input(i, std::to_string(i));
}

}  // namespace ferrule::import::onnx
