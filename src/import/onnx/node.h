#pragma once

#include <functional>

#include "import/node.h"
#include "import/onnx/tensors.h"

namespace ferrule::import::onnx {

/// What a name in a graph stands for: a tensor, or a sequence whose length is known while importing.
struct Item {
  Item() = default;
  Item(Value tensor) : tensor(std::move(tensor)) {}  // NOLINT(google-explicit-constructor)
  explicit Item(Values sequence) : sequence(std::move(sequence)) {}

  Value tensor;
  std::optional<Values> sequence;
};
using Items = std::vector<Item>;

/// What a converter needs from the graph around its node.
struct Surroundings {
  ir::Builder& builder;
  TensorReader& tensors;
  int64_t opset;
  std::function<Items(std::string_view encoded_graph)> import_subgraph;
};

/// A node being converted. It notes which attributes were read, so that none is silently ignored.
class Node : public SourceNode {
 public:
  Node(const NodeProto& proto, Items inputs, const Surroundings& around)
      : SourceNode(proto.op_type, around.builder),
        proto_(proto),
        inputs_(std::move(inputs)),
        around_(around),
        read_(proto.attributes.size()) {}

  int64_t opset() const { return around_.opset; }

  size_t output_count() const { return proto_.outputs.size(); }
  bool wants_output(size_t i) const { return i < output_count() && !proto_.outputs[i].empty(); }

  bool has_input(size_t i) const { return i < inputs_.size() && (inputs_[i].tensor || inputs_[i].sequence); }
  const Item& item(size_t i) const;
  Value input(size_t i) const;
  Values inputs() const;
  Values sequence(size_t i) const;

  // Inputs that decide shapes. Their elements may depend on input shapes, but not on input data.
  Dims known(size_t i, std::string_view role) const;
  Dims sizes(size_t i, std::string_view role) const;
  Dim known_scalar(size_t i, std::string_view role) const;
  Ints integers(size_t i, std::string_view role) const;
  /// A list that is the attribute `name` in older opsets, and input `i` in newer ones.
  std::optional<Ints> attr_or_input(std::string_view name, size_t i);

  bool has_attr(std::string_view name) const;
  int64_t int_attr(std::string_view name, std::optional<int64_t> absent = std::nullopt);
  bool flag(std::string_view name, bool absent = false) { return int_attr(name, absent ? 1 : 0) != 0; }
  double float_attr(std::string_view name, std::optional<double> absent = std::nullopt);
  std::string string_attr(std::string_view name, std::optional<std::string> absent = std::nullopt);
  /// A string that must be one of `choices`; the first is the default.
  std::string choice(std::string_view name, const std::vector<std::string>& choices);
  Ints ints_attr(std::string_view name, std::optional<Ints> absent = std::nullopt);
  std::vector<double> floats_attr(std::string_view name);
  Value tensor_attr(std::string_view name);
  /// Imports a subgraph that takes no inputs, in place, and gives its outputs.
  Items inline_graph(std::string_view name);
  /// For an attribute that has no bearing on the result.
  void ignore(std::string_view name);

  void require_all_read() const;

 private:
  const AttributeProto* find(std::string_view name, AttributeProto::Type type, bool required);

  const NodeProto& proto_;
  Items inputs_;
  const Surroundings& around_;
  std::vector<bool> read_;
};

/// Translates one operator. It leaves the checking of shapes to the operators that it calls.
class Converter {
 public:
  /// `convert` returns a `Value`, or `Items`.
  template <class Convert>
  Converter(std::string_view name, int64_t first_opset, Convert convert)
      : name(name),
        first_opset(first_opset),
        convert([convert](Node& node) { return Items{convert(node)}; }) {}

  std::string_view name;
  int64_t first_opset;
  std::function<Items(Node&)> convert;
};
using Converters = std::vector<Converter>;

// One table for each family.
Converters elementwise_converters();
Converters shape_converters();
Converters indexing_converters();
Converters reduction_converters();
Converters linear_converters();
Converters window_converters();
Converters resize_converters();
Converters norm_converters();
Converters attention_converters();
Converters structure_converters();

}  // namespace ferrule::import::onnx
