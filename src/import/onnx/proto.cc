#include "import/onnx/proto.h"

#include <array>
#include <unordered_set>

#include "import/protobuf.h"

namespace ferrule::import::onnx {
namespace {

std::string_view canonical_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

AttributeProto decode_attribute(std::string_view bytes) {
  AttributeProto attribute;
  for (Fields f(bytes); f.next();) {
    switch (f.number()) {
      case 1: attribute.name = f.bytes(); break;
      case 2:
      case 7: f.append_floats(attribute.floats); break;
      case 3:
      case 8: f.append(attribute.integers); break;
      case 4:
      case 5:
      case 6: attribute.bytes = f.bytes(); break;
      case 9: attribute.strings.push_back(f.bytes()); break;
      case 21: attribute.reference = f.bytes(); break;
      case 20:
        attribute.type =
            static_cast<AttributeProto::Type>(std::min<uint64_t>(f.integer(), AttributeProto::Other));
        break;
      default: f.skip();
    }
  }
  // A writer may leave out a value of zero.
  if (attribute.type == AttributeProto::Int) attribute.integers.resize(1);
  if (attribute.type == AttributeProto::Float) attribute.floats.resize(1);
  return attribute;
}

NodeProto decode_node(std::string_view bytes) {
  NodeProto node;
  for (Fields f(bytes); f.next();) {
    switch (f.number()) {
      case 1: node.inputs.push_back(f.bytes()); break;
      case 2: node.outputs.push_back(f.bytes()); break;
      case 3: node.name = f.bytes(); break;
      case 4: node.op_type = f.bytes(); break;
      case 5: node.attributes.push_back(decode_attribute(f.bytes())); break;
      case 7: node.domain = canonical_domain(f.bytes()); break;
      case 8: node.overload = f.bytes(); break;
      default: f.skip();
    }
  }
  return node;
}

DimSpec decode_dimension(std::string_view bytes) {
  constexpr std::array placeholders = {"?", "*", "-1", "None", "none", "null", "unk", "unknown", "Unknown"};
  for (Fields f(bytes); f.next(); f.skip()) {
    if (f.number() == 1) {
      int64_t size = f.integer();
      return size < 0 ? DimSpec("") : DimSpec(size);
    }
    if (f.number() == 2) {
      std::string_view name = f.bytes();
      return std::string(contains(placeholders, name) ? "" : name);
    }
  }
  return "";
}

std::vector<DimSpec> decode_shape(std::string_view bytes) {
  return map(find_all_bytes(bytes, 1), decode_dimension);
}

ValueInfoProto decode_value_info(std::string_view bytes) {
  std::string_view type = find_bytes(bytes, 2).value_or("");
  auto unwrap = [&](uint32_t container) {
    std::optional<std::string_view> found = find_bytes(type, container);
    if (found) type = find_bytes(*found, 1).value_or("");
    return found.has_value();
  };
  ValueInfoProto info{find_bytes(bytes, 1).value_or(""), unwrap(9), unwrap(4)};
  info.holds_tensors = find_bytes(type, 1).has_value();
  if (std::optional<std::string_view> map_type = find_bytes(type, 5)) {
    info.key_type = find_integer(*map_type, 1).value_or(0);
    type = find_bytes(*map_type, 2).value_or("");
  }
  std::optional<std::string_view> tensor_type = find_bytes(type, 1);
  for (Fields f(tensor_type.value_or("")); f.next();) {
    switch (f.number()) {
      case 1: info.element_type = f.integer(); break;
      case 2: info.shape = decode_shape(f.bytes()); break;
      default: f.skip();
    }
  }
  return info;
}

void add_opset(Opsets& opsets, std::string_view bytes) {
  opsets[canonical_domain(find_bytes(bytes, 1).value_or(""))] = find_integer(bytes, 2).value_or(0);
}

FunctionProto decode_function(std::string_view bytes) {
  FunctionProto function;
  for (Fields f(bytes); f.next();) {
    switch (f.number()) {
      case 1: function.name = f.bytes(); break;
      case 4: function.body.inputs.push_back({f.bytes()}); break;
      case 5: function.body.outputs.push_back({f.bytes()}); break;
      case 7: function.body.nodes.push_back(decode_node(f.bytes())); break;
      case 9: add_opset(function.opsets, f.bytes()); break;
      case 10: function.domain = canonical_domain(f.bytes()); break;
      case 11: function.defaults.push_back(decode_attribute(f.bytes())); break;
      case 13: function.overload = f.bytes(); break;
      default: f.skip();
    }
  }
  return function;
}

}  // namespace

TensorProto decode_tensor(std::string_view bytes) {
  TensorProto tensor;
  for (Fields f(bytes); f.next();) {
    switch (f.number()) {
      case 1: f.append(tensor.dims); break;
      case 2: tensor.element_type = f.integer(); break;
      case 4: f.append_floats(tensor.floats); break;
      case 5:
      case 7:
      case 11: f.append(tensor.integers); break;
      case 6: tensor.strings.push_back(f.bytes()); break;
      case 8: tensor.name = f.bytes(); break;
      case 9: tensor.raw_data = f.bytes(); break;
      case 10: f.append_doubles(tensor.floats); break;
      case 13: {
        std::string_view entry = f.bytes();
        tensor.external_data[find_bytes(entry, 1).value_or("")] = find_bytes(entry, 2).value_or("");
        break;
      }
      case 14: tensor.is_external = f.integer() == 1; break;
      default: f.skip();
    }
  }
  return tensor;
}

GraphProto decode_graph(std::string_view bytes) {
  GraphProto graph;
  for (Fields f(bytes); f.next();) {
    switch (f.number()) {
      case 1: graph.nodes.push_back(decode_node(f.bytes())); break;
      case 2: graph.name = f.bytes(); break;
      case 5: graph.initializers.push_back(decode_tensor(f.bytes())); break;
      case 10: graph.description = f.bytes(); break;
      case 11: graph.inputs.push_back(decode_value_info(f.bytes())); break;
      case 12: graph.outputs.push_back(decode_value_info(f.bytes())); break;
      case 15: graph.has_sparse_initializers = true; [[fallthrough]];
      default: f.skip();
    }
  }
  std::unordered_set<std::string_view> weights;
  for (const TensorProto& tensor : graph.initializers) weights.insert(tensor.name);
  for (ValueInfoProto& input : std::exchange(graph.inputs, {}))
    (weights.contains(input.name) ? graph.initialized_inputs : graph.inputs).push_back(std::move(input));
  return graph;
}

ModelProto decode_model(std::string_view bytes) {
  ModelProto model;
  for (Fields f(bytes); f.next();) {
    switch (f.number()) {
      case 1: model.ir_version = f.integer(); break;
      case 2: model.producer = f.bytes(); break;
      case 4: model.domain = f.bytes(); break;
      case 5: model.version = f.integer(); break;
      case 6: model.description = f.bytes(); break;
      case 7: model.graph = f.bytes(); break;
      case 8: add_opset(model.opsets, f.bytes()); break;
      case 14: {
        std::string_view entry = f.bytes();
        model.metadata[std::string(find_bytes(entry, 1).value_or(""))] = find_bytes(entry, 2).value_or("");
        break;
      }
      case 25: model.functions.push_back(decode_function(f.bytes())); break;
      default: f.skip();
    }
  }
  return model;
}

}  // namespace ferrule::import::onnx
