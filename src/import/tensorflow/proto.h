#pragma once

// The parts of TensorFlow's messages that inference needs. Strings point into the file, and attributes and
// functions stay encoded until they are wanted. Malformed input throws `protozero::exception`.

#include "import/source.h"

namespace ferrule::import::tensorflow {

using Names = std::vector<std::string_view>;

/// A size of -1 is unknown, and without a value so is the rank.
using PartialShape = std::optional<Ints>;

struct AttrValue {
  enum Kind : uint8_t { Empty, String = 2, Int, Float, Bool, Type, Shape, Tensor, Function, Other };
  Kind kind = Empty;
  bool is_list = false;
  // One of these has the values.
  Ints integers;
  std::vector<double> floats;
  Names bytes;  ///< Strings, encoded shapes or tensors, or the names of functions.
};

struct NodeDef {
  std::string_view name, op;
  Names inputs;
  std::vector<std::pair<std::string_view, std::string_view>> attributes;

  /// Nothing unless it has that attribute, and of this kind. An empty list is of every kind.
  std::optional<AttrValue> attr(std::string_view attribute, AttrValue::Kind kind) const;
};

struct FunctionDef {
  Names arguments, results;
  std::vector<NodeDef> nodes;
  Names returned;  ///< The tensor for each result.
  Names effects;   ///< Nodes that run even if no result needs them.
};

struct GraphDef {
  std::vector<NodeDef> nodes;
  std::map<std::string_view, std::string_view> functions;
  int64_t producer = 0;
};

struct SignatureDef {
  NamedTensors inputs, outputs;  ///< A tensor's name is empty if it is sparse or ragged.
};

struct MetaGraphDef {
  Names tags;
  std::string_view graph, restore_op;
  std::map<std::string_view, SignatureDef> signatures;
};

struct TensorProto {
  int64_t type = 0;
  Ints shape;
  std::string_view content;
  // Without `content`, the last of these values repeats to fill the shape.
  Ints integers;  ///< Also the bits of 16-bit floats.
  std::vector<double> floats;
  Names strings;
};

inline constexpr int64_t string_type = 7;

/// Says what to do about a tensor of strings.
Error strings_error();
/// For a complex type, that of its parts.
std::optional<int64_t> type_of_parts(int64_t type);
/// Throws, naming the type, unless Ferrule has it.
DType dtype_of(int64_t type);

PartialShape decode_shape(std::string_view bytes);
TensorProto decode_tensor(std::string_view bytes);
FunctionDef decode_function(std::string_view bytes);
GraphDef decode_graph(std::string_view bytes);
MetaGraphDef decode_meta_graph(std::string_view bytes);

}  // namespace ferrule::import::tensorflow
