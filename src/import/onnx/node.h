#pragma once

#include <functional>

#include "import/onnx/ports.h"
#include "import/onnx/tensors.h"
#include "import/sizes.h"

namespace ferrule::import::onnx {

/// A graph that is an attribute. Each call writes its nodes anew.
struct Subgraph {
  std::vector<ValueInfoProto> inputs;
  int64_t output_count;
  std::function<Items(const Items&)> call;
};

/// Thrown by a choice whose results differ in type, so that nothing can follow both of its branches. The rest
/// of the graph is then written after each.
struct Fork {
  Value condition;
  Subgraph if_true, if_false;
  std::string conflict;
};

/// What a converter needs from the graph around its node.
struct Surroundings {
  ir::Builder& builder;
  TensorReader& tensors;
  Ports& ports;
  std::function<Subgraph(std::string_view encoded_graph)> open_subgraph;
};

/// A node being converted. It notes which attributes and inputs were asked for, so that none is silently
/// ignored.
class Node : public SourceNode {
 public:
  Node(const NodeProto& proto, Items inputs, int64_t opset, const Surroundings& around)
      : SourceNode(proto.op_type, around.builder),
        proto_(proto),
        inputs_(std::move(inputs)),
        opset_(opset),
        around_(around),
        read_(proto.attributes.size()) {}

  /// The version of the node's own domain.
  int64_t opset() const { return opset_; }

  size_t output_count() const { return proto_.outputs.size(); }
  bool wants_output(size_t i) const { return i < output_count() && !proto_.outputs[i].empty(); }

  size_t input_count() const { return inputs_.size(); }
  bool has_input(size_t i) const;
  const Item& item(size_t i) const;
  /// The inputs from `first` on.
  Items items(size_t first = 0) const;
  Value input(size_t i) const { return item(i).tensor(); }
  /// A null value if it is left out.
  Value optional_input(size_t i) const { return has_input(i) ? input(i) : Value(); }
  Values inputs() const;
  /// `x`, plus input `i` if it is given.
  Value plus_input(const Value& x, size_t i) const { return has_input(i) ? x + input(i) : x; }
  /// An input of one element, without axes.
  Value scalar_input(size_t i, std::string_view role) const;
  /// Refuses the input that has this name, if it is given.
  void refuse_input(size_t i, std::string_view name) const;

  /// Converts as the standard operator `op` would with these inputs, and this node's attributes and outputs.
  Items convert_as(std::string_view op, Items inputs);
  /// Converts with the tensors that hold its inputs in their place.
  template <class Convert>
  Items convert_stored(const Convert& convert) {
    for (Item& item : inputs_) item = item ? Item(stored(item)) : item;
    return Items{convert(*this)};
  }

  // Inputs that are sizes. What depends on data is read at run time.
  Dims sizes(size_t i, std::string_view role, Sign sign = Sign::NonNegative) const;
  Dim size(size_t i, std::string_view role) const;

  // What decides the program's structure. If the model's inputs decide it in turn, the model is compiled for
  // each call that differs there.
  Dims known(const Value& x, std::string_view role) const;
  Ints integers(const Value& x, std::string_view role) const;
  Ints integers(size_t i, std::string_view role) const { return integers(input(i), role); }
  int64_t integer(size_t i, std::string_view role) const { return integers(scalar_input(i, role), role)[0]; }
  /// Nothing if it depends on data.
  std::optional<int64_t> try_settle(const Dim& formula, std::string_view role) const;
  int64_t settle(const Dim& formula, std::string_view role) const;
  /// A list that is the attribute `name` in older opsets, and input `i` in newer ones.
  std::optional<Ints> attr_or_input(std::string_view name, size_t i);

  bool has_attr(std::string_view name) const;
  int64_t int_attr(std::string_view name, std::optional<int64_t> absent = std::nullopt);
  bool flag(std::string_view name, bool absent = false) { return int_attr(name, absent ? 1 : 0) != 0; }
  double float_attr(std::string_view name, std::optional<double> absent = std::nullopt);
  std::string string_attr(std::string_view name, std::optional<std::string> absent = std::nullopt);
  /// The same, as a scalar.
  Item word_attr(std::string_view name, std::optional<std::string_view> absent = std::nullopt);
  /// A string that must be one of `choices`; the first is the default.
  std::string choice(std::string_view name, const std::vector<std::string>& choices);
  Ints ints_attr(std::string_view name, std::optional<Ints> absent = std::nullopt);
  /// An integer of at least 1.
  int64_t count_attr(std::string_view name, std::optional<int64_t> absent = std::nullopt);
  std::vector<double> floats_attr(std::string_view name,
                                  std::optional<std::vector<double>> absent = std::nullopt);
  Names strings_attr(std::string_view name, Names absent);
  /// The same, as a vector.
  Item words_attr(std::string_view name);
  Item tensor_attr(std::string_view name);
  Subgraph graph_attr(std::string_view name);
  /// For an attribute that has no bearing on the result.
  void ignore(std::string_view name);
  /// For an integer attribute of which only this value is supported.
  void require_attr(std::string_view name, int64_t value);

  void require_all_read() const;

 private:
  std::string describe_role(std::string_view role) const;
  const AttributeProto* find(std::string_view name, AttributeProto::Type type, bool required);

  const NodeProto& proto_;
  Items inputs_;
  int64_t opset_;
  const Surroundings& around_;
  std::vector<bool> read_;
  mutable size_t known_inputs_ = 0;  ///< The converter has asked about no input from this one on.
};

/// Translates one operator. It leaves the checking of shapes to the operators that it calls.
class Converter {
 public:
  /// `convert` returns one result, or `Items`. The name starts with its domain, unless that is the standard
  /// one.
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

/// Lets an operator that only moves elements take the encoded types too.
template <class Convert>
auto moving(Convert convert) {
  return [convert](Node& n) {
    ElementType type = ElementType::of(n.item(0));
    if (type.encoded_name().empty()) return Items{convert(n)};
    return map(n.convert_stored(convert), [&](const Item& result) { return type.hold(result.tensor()); });
  };
}

}  // namespace ferrule::import::onnx
