#pragma once

// The parts of onnx.proto that inference needs. Strings point into the file. Tensors and subgraphs stay
// encoded until they are wanted. Malformed input throws `protozero::exception`.

#include <optional>
#include <string_view>

#include "import/inputs.h"

namespace ferrule::import::onnx {

using Names = std::vector<std::string_view>;

struct AttributeProto {
  enum Type : uint8_t { Undefined, Float, Int, String, Tensor, Graph, Floats, Integers, Strings, Other };
  std::string_view name;
  Type type = Undefined;
  Ints integers;               ///< One for `Int`.
  std::vector<double> floats;  ///< One for `Float`.
  std::string_view bytes;      ///< A string, or an encoded tensor or graph.
};

struct NodeProto {
  std::string_view name, op_type, domain;
  Names inputs, outputs;  ///< An empty name is an optional one left out.
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  std::string_view name;
  bool is_tensor = false;
  int64_t element_type = 0;
  std::optional<std::vector<DimSpec>> shape;
};

struct TensorProto {
  std::string_view name;
  int64_t element_type = 0;
  Ints dims;
  std::optional<std::string_view> raw_data;
  Ints integers;  ///< Also the bits of 16-bit floats.
  std::vector<double> floats;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external_data;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs, outputs;
  bool has_sparse_initializers = false;
};

struct ModelProto {
  int64_t ir_version = 0;
  std::optional<int64_t> opset;  ///< Of the standard domain.
  std::optional<std::string_view> graph;
};

inline bool is_standard_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

ModelProto decode_model(std::string_view bytes);
GraphProto decode_graph(std::string_view bytes);
TensorProto decode_tensor(std::string_view bytes);

}  // namespace ferrule::import::onnx
