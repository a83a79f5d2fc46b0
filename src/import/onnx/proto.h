#pragma once

// The parts of onnx.proto that inference needs. Strings point into the file. Tensors and subgraphs stay
// encoded until they are wanted. Malformed input throws `protozero::exception`.

#include <optional>
#include <string_view>

#include "import/source.h"

namespace ferrule::import::onnx {

using Names = std::vector<std::string_view>;

struct AttributeProto {
  enum Type : uint8_t { Undefined, Float, Int, String, Tensor, Graph, Floats, Integers, Strings, Other };
  std::string_view name;
  Type type = Undefined;
  Ints integers;               ///< One for `Int`.
  std::vector<double> floats;  ///< One for `Float`.
  std::string_view bytes;      ///< A string, or an encoded tensor or graph.
  Names strings;
  std::string_view reference;  ///< In a function, the attribute of the call that this stands for.
};

struct NodeProto {
  std::string_view name, op_type, domain, overload;
  Names inputs, outputs;  ///< An empty name is an optional one left out.
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  std::string_view name;
  bool is_optional = false, is_sequence = false;
  bool holds_tensors = false;  ///< The rest describes them.
  int64_t element_type = 0;
  std::optional<std::vector<DimSpec>> shape;
  int64_t key_type = 0;  ///< For maps.
};

struct TensorProto {
  std::string_view name;
  int64_t element_type = 0;
  Ints dims;
  std::optional<std::string_view> raw_data;
  Ints integers;  ///< Also the bits of 16-bit floats.
  std::vector<double> floats;
  Names strings;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external_data;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs, outputs;
  std::vector<ValueInfoProto> initialized_inputs;  ///< They are weights, unless the user asks to feed them.
  std::string_view name, description;
  bool has_sparse_initializers = false;
};

/// Versions by domain. The standard domain is always spelled as the empty string.
using Opsets = std::map<std::string_view, int64_t>;

struct FunctionProto {
  std::string_view name, domain, overload;
  GraphProto body;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  int64_t ir_version = 0, version = 0;
  std::string_view producer, domain, description;
  Opsets opsets;
  std::optional<std::string_view> graph;
  std::vector<FunctionProto> functions;
  std::map<std::string, std::string> metadata;
};

inline Names names_of(const std::vector<ValueInfoProto>& ports) {
  return map(ports, [](const ValueInfoProto& port) { return port.name; });
}

ModelProto decode_model(std::string_view bytes);
GraphProto decode_graph(std::string_view bytes);
TensorProto decode_tensor(std::string_view bytes);

}  // namespace ferrule::import::onnx
