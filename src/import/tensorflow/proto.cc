#include "import/tensorflow/proto.h"

#include <array>

#include "import/protobuf.h"

namespace ferrule::import::tensorflow {
namespace {

std::string_view text_field(std::string_view message, uint32_t number) {
  return find_bytes(message, number).value_or("");
}

/// A map is a repeated message, with the key in field 1 and the value in field 2.
std::pair<std::string_view, std::string_view> map_entry(std::string_view entry) {
  return {text_field(entry, 1), text_field(entry, 2)};
}

/// A list numbers its fields as a single value does, except for functions.
void decode_values(std::string_view bytes, AttrValue& value) {
  for (Fields f(bytes); f.next();) {
    if (f.number() == 1 && !value.is_list) {
      value.is_list = true;
      return decode_values(f.bytes(), value);
    }
    value.kind = f.number() == (value.is_list ? 9U : 10U) ? AttrValue::Function
                 : f.number() <= AttrValue::Tensor        ? static_cast<AttrValue::Kind>(f.number())
                                                          : AttrValue::Other;
    switch (value.kind) {
      case AttrValue::Int:
      case AttrValue::Bool:
      case AttrValue::Type: f.append(value.integers); break;
      case AttrValue::Float: f.append_floats(value.floats); break;
      case AttrValue::Function: value.bytes.push_back(text_field(f.bytes(), 1)); break;
      default: value.bytes.push_back(f.bytes());
    }
  }
}

NodeDef decode_node(std::string_view bytes) {
  NodeDef node;
  for (Fields f(bytes); f.next();) {
    switch (f.number()) {
      case 1: node.name = f.bytes(); break;
      case 2: node.op = f.bytes(); break;
      case 3: node.inputs.push_back(f.bytes()); break;
      case 5: node.attributes.push_back(map_entry(f.bytes())); break;
      default: f.skip();
    }
  }
  return node;
}

/// A map has no order, so this sorts by name, with `output_2` before `output_10`.
NamedTensors decode_tensor_names(std::string_view signature, uint32_t number) {
  NamedTensors tensors = map(find_all_bytes(signature, number), [](std::string_view entry) {
    auto [name, info] = map_entry(entry);
    return std::pair(std::string(name), std::string(text_field(info, 1)));
  });
  std::ranges::sort(tensors, {}, [](const auto& entry) {
    std::string_view name = entry.first;
    return std::tuple(name.substr(0, name.find_last_not_of("0123456789") + 1), name.size(), name);
  });
  return tensors;
}

}  // namespace

std::optional<AttrValue> NodeDef::attr(std::string_view attribute, AttrValue::Kind kind) const {
  auto found = std::ranges::find(attributes, attribute, [](const auto& entry) { return entry.first; });
  if (found == attributes.end()) return std::nullopt;
  AttrValue value;
  decode_values(found->second, value);
  size_t count = kind == AttrValue::Float                            ? value.floats.size()
                 : kind >= AttrValue::Int && kind <= AttrValue::Type ? value.integers.size()
                                                                     : value.bytes.size();
  value.is_list = value.is_list || value.kind == AttrValue::Empty;
  bool fits = value.kind == AttrValue::Empty || (value.kind == kind && (value.is_list || count == 1));
  return fits ? std::optional(value) : std::nullopt;
}

Error strings_error() {
  return Error(ErrorKind::Unsupported, "tensors of strings are not supported")
      .hint(
          "outputs= or --output-name stops at the numbers before them, and inputs= or --input-name starts "
          "after them");
}

std::optional<int64_t> type_of_parts(int64_t type) {
  return type == 8 ? std::optional(1) : type == 18 ? std::optional(2) : std::nullopt;
}

DType dtype_of(int64_t type) {
  constexpr std::array<std::string_view, 24> names = {
      "invalid",   "float32", "float64",    "int32",   "uint8",    "int16",   "int8",     "string",
      "complex64", "int64",   "bool",       "qint8",   "quint8",   "qint32",  "bfloat16", "qint16",
      "quint16",   "uint16",  "complex128", "float16", "resource", "variant", "uint32",   "uint64"};
  if (type > 100) type -= 100;  // A reference to a variable.
  std::string name =
      type >= 0 && type < std::ssize(names) ? std::string(names[type]) : fmt::format("number {}", type);
  if (std::optional<DType> dtype = parse_dtype(name)) return *dtype;
  if (type == string_type) throw strings_error();
  Error error(ErrorKind::Unsupported, "dtype {} is not supported", name);
  if (name == "resource")
    error.hint(
        "it stands for a variable, so compile the ConcreteFunction or SavedModel, which has its value");
  throw Error(error);
}

PartialShape decode_shape(std::string_view bytes) {
  if (find_integer(bytes, 3).value_or(0) != 0) return std::nullopt;
  return map(find_all_bytes(bytes, 2),
             [](std::string_view dim) { return std::max<int64_t>(find_integer(dim, 1).value_or(0), -1); });
}

TensorProto decode_tensor(std::string_view bytes) {
  TensorProto tensor;
  for (Fields f(bytes); f.next();) {
    switch (f.number()) {
      case 1: tensor.type = f.integer(); break;
      case 2: tensor.shape = decode_shape(f.bytes()).value_or(Ints{-1}); break;
      case 4: tensor.content = f.bytes(); break;
      case 5:
      case 9: f.append_floats(tensor.floats); break;
      case 6:
      case 12: f.append_doubles(tensor.floats); break;
      case 8: tensor.strings.push_back(f.bytes()); break;
      case 7:
      case 10:
      case 11:
      case 13:
      case 16:
      case 17: f.append(tensor.integers); break;
      default: f.skip();
    }
  }
  return tensor;
}

FunctionDef decode_function(std::string_view bytes) {
  auto names_in = [signature = text_field(bytes, 1)](uint32_t number) {
    return map(find_all_bytes(signature, number), [](std::string_view arg) { return text_field(arg, 1); });
  };
  FunctionDef function{names_in(2), names_in(3), map(find_all_bytes(bytes, 3), decode_node)};
  std::map<std::string_view, std::string_view> returned;
  for (std::string_view entry : find_all_bytes(bytes, 4)) returned.insert(map_entry(entry));
  function.returned = map(function.results, [&](std::string_view result) { return returned[result]; });
  function.effects =
      map(find_all_bytes(bytes, 6), [](std::string_view entry) { return map_entry(entry).second; });
  std::ranges::sort(function.effects);
  return function;
}

GraphDef decode_graph(std::string_view bytes) {
  GraphDef graph{map(find_all_bytes(bytes, 1), decode_node)};
  for (std::string_view library : find_all_bytes(bytes, 2)) {
    for (std::string_view function : find_all_bytes(library, 1))
      graph.functions[text_field(text_field(function, 1), 1)] = function;
  }
  graph.producer = find_integer(text_field(bytes, 4), 1).value_or(0);
  return graph;
}

MetaGraphDef decode_meta_graph(std::string_view bytes) {
  MetaGraphDef meta{find_all_bytes(text_field(bytes, 1), 4), text_field(bytes, 2),
                    text_field(text_field(bytes, 3), 3)};
  for (std::string_view entry : find_all_bytes(bytes, 5)) {
    auto [name, signature] = map_entry(entry);
    if (!name.starts_with("__saved_model_"))
      meta.signatures[name] = {decode_tensor_names(signature, 1), decode_tensor_names(signature, 2)};
  }
  return meta;
}

}  // namespace ferrule::import::tensorflow
