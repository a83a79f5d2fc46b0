#include "import/tensorflow/node.h"

#include "import/sizes.h"

namespace ferrule::import::tensorflow {

bool is_implied(const NodeDef& def, std::string_view attribute) {
  if (attribute.starts_with('_') || attribute == "N") return true;
  bool names_operands = attribute.starts_with('T') ||
                        contains(std::array{"Index", "SrcT", "U", "index_type", "shape_type"}, attribute);
  return names_operands && def.attr(attribute, AttrValue::Type);
}

const Item& Node::item(int64_t i) const {
  if (i < 0 || i >= input_count()) throw error("input {} is missing", std::max<int64_t>(i, 0));
  return inputs_[i];
}

Values Node::inputs(int64_t begin, std::optional<int64_t> end) const {
  int64_t last = !end ? input_count() : *end < 0 ? input_count() + *end : *end;
  return map(iota(begin, std::max(last, begin + 1)), [this](int64_t i) { return input(i); });
}

Dims Node::sizes(int64_t i) const { return read_integers(input(i), Sign::NonNegative); }

Dim Node::size(int64_t i) const { return read_integers(scalar_input(i), Sign::NonNegative)[0]; }

Dims Node::signed_sizes(int64_t i) const { return read_integers(input(i), Sign::Any); }

Ints Node::integers(int64_t i, std::string_view role) const {
  std::optional<Dims> elements = all_elements(input(i));
  if (!elements) {
    throw Error(ErrorKind::Unsupported,
                "{}: its {} (input {}) depends on data, and must be known while compiling", op_type(), role,
                i)
        .hint("constants and arithmetic on shapes are known");
  }
  if (is_float(input(i).dtype()))
    throw Error(ErrorKind::Type, "{}: its {} must be integers, not {}", op_type(), role, input(i).dtype());
  return fixed(*elements, role);
}

int64_t Node::integer(int64_t i, std::string_view role) const {
  Ints elements = integers(i, role);
  if (elements.size() != 1) throw error("its {} must be one number, not {}", role, bracketed(elements));
  return elements[0];
}

bool Node::has_attr(std::string_view name) const {
  return std::ranges::any_of(def_.attributes, [&](const auto& entry) { return entry.first == name; });
}

std::optional<AttrValue> Node::find(std::string_view name, AttrValue::Kind kind, bool is_list,
                                    bool required) {
  read_.insert(name);
  std::optional<AttrValue> value = def_.attr(name, kind);
  if (value && value->is_list == is_list) return value;
  if (has_attr(name)) throw Error(ErrorKind::Type, "{}: attribute {} has the wrong type", op_type(), name);
  if (required) throw Error(ErrorKind::Format, "{}: attribute {} is missing", op_type(), name);
  return std::nullopt;
}

int64_t Node::int_attr(std::string_view name, std::optional<int64_t> absent) {
  std::optional<AttrValue> value = find(name, AttrValue::Int, false, !absent);
  return value ? value->integers[0] : absent.value_or(0);
}

bool Node::flag(std::string_view name, bool absent) {
  std::optional<AttrValue> value = find(name, AttrValue::Bool, false, false);
  return value ? value->integers[0] != 0 : absent;
}

double Node::float_attr(std::string_view name, std::optional<double> absent) {
  std::optional<AttrValue> value = find(name, AttrValue::Float, false, !absent);
  return value ? value->floats[0] : static_cast<float>(absent.value_or(0));
}

std::string Node::string_attr(std::string_view name, std::optional<std::string> absent) {
  std::optional<AttrValue> value = find(name, AttrValue::String, false, !absent);
  return value ? std::string(value->bytes[0]) : std::move(absent).value_or("");
}

std::string Node::choice(std::string_view name, const std::vector<std::string>& choices) {
  return one_of(name, string_attr(name, choices[0]), choices);
}

DType Node::type_attr(std::string_view name, std::optional<DType> absent) {
  std::optional<AttrValue> value = find(name, AttrValue::Type, false, !absent);
  return value ? dtype_of(value->integers[0]) : absent.value_or(DType::Unknown);
}

std::optional<DType> Node::complex_attr(std::string_view name) {
  std::optional<AttrValue> value = find(name, AttrValue::Type, false, false);
  std::optional<int64_t> parts = value ? type_of_parts(value->integers[0]) : std::nullopt;
  return parts ? std::optional(dtype_of(*parts)) : std::nullopt;
}

Names Node::strings_attr(std::string_view name) {
  return find(name, AttrValue::String, true, true).value_or(AttrValue()).bytes;
}

PartialShape Node::shape_attr(std::string_view name) {
  std::optional<AttrValue> value = find(name, AttrValue::Shape, false, false);
  return value ? decode_shape(value->bytes[0]) : std::nullopt;
}

Ints Node::ints_attr(std::string_view name, std::optional<Ints> absent) {
  std::optional<AttrValue> value = find(name, AttrValue::Int, true, !absent);
  return value && !value->integers.empty() ? value->integers : std::move(absent).value_or(Ints());
}

std::vector<double> Node::floats_attr(std::string_view name) {
  return find(name, AttrValue::Float, true, true).value_or(AttrValue()).floats;
}

void Node::require_all_read() const {
  for (const auto& [name, value] : def_.attributes) {
    if (!read_.contains(name) && !is_implied(def_, name)) throw unsupported("attribute " + quote(name));
  }
}

const std::map<std::string_view, Converter>& converters() {
  static const auto table = [] {
    std::map<std::string_view, Converter> all;
    for (auto family :
         {elementwise_converters, shape_converters,    block_converters,     slicing_converters,
          scatter_converters,     search_converters,   reduction_converters, matrix_converters,
          window_converters,      norm_converters,     resize_converters,    detection_converters,
          recurrent_converters,   random_converters,   quantized_converters, complex_converters,
          sparse_converters,      resource_converters, list_converters,      plumbing_converters}) {
      for (const Converter& converter : family())
        FERRULE_ASSERT(all.emplace(converter.name, converter).second);
    }
    return all;
  }();
  return table;
}

Items Node::convert() {
  Items results;
  if (const Converter* converter = find_converter(op_type())) {
    std::optional<Items> complex = convert_complex(*this);
    results = complex ? *complex : converter->convert(*this);
  } else if (const ir::OpDef* stand_in = ir::find_stand_in(op_type())) {
    results = items_of(convert_by_stand_in(*this, *stand_in, inputs()));
    // A graph does not say how several would be named.
    if (results.size() > 1) throw unsupported("a stand-in with several results");
  } else {
    throw unsupported("this operator");
  }
  require_all_read();
  return results;
}

Items Node::convert_with(Items inputs) {
  std::swap(inputs_, inputs);
  Items results = find_converter(op_type())->convert(*this);
  std::swap(inputs_, inputs);
  return results;
}

const Converter* find_converter(std::string_view op) {
  auto found = converters().find(op);
  return found != converters().end() ? &found->second : nullptr;
}

}  // namespace ferrule::import::tensorflow
