#pragma once

// A quantised operator is written as the real one, between dequantising its inputs and quantising its
// outputs. The passes turn that into integer kernels, as they do for any other source.

#include "import/item.h"
#include "import/tflite/schema.h"

namespace ferrule::import::tflite {

/// Writes the subgraph of this number.
using CallSubgraph = std::function<Items(int64_t number, const Items& inputs)>;

/// An attribute of a TensorFlow operator.
struct Attribute {
  std::string_view name;
  std::variant<bool, int64_t, float, std::string, Ints> value;
};

class Node : public SourceNode {
 public:
  /// `inputs` are as they are stored, and nothing where one is left out.
  Node(const Operator& op, const Subgraph& graph, Items inputs, ir::Builder& builder,
       const CallSubgraph& call)
      : SourceNode(op.name, builder), op_(op), graph_(graph), inputs_(std::move(inputs)), call_(call) {}

  /// The outputs as they are stored.
  Items convert();

  int64_t input_count() const { return std::ssize(inputs_); }
  int64_t output_count() const { return std::ssize(op_.outputs); }
  bool has_input(int64_t i) const { return i < input_count() && inputs_[i]; }
  const Tensor& described(int64_t i) const;
  const Items& stored_inputs() const { return inputs_; }
  const Value& stored(int64_t i) const;
  /// As real numbers, if it is quantised.
  Item item(int64_t i) const;
  Items items() const;
  Value input(int64_t i) const { return item(i).tensor(); }
  /// The same, with its axes in another order. Levels move before they are dequantised.
  Value weights(int64_t i, const Ints& order) const;
  /// Its zero point, or 0.
  Value zero_of(int64_t i) const;
  bool is_quantized(int64_t i) const;
  /// Whether the operator is working on levels, because it only moves them.
  bool moves_levels() const { return moves_levels_; }

  const Record& options() const { return op_.options; }
  int64_t int_option(int field, int32_t absent = 0) const { return options().number<int32_t>(field, absent); }
  bool flag(int field) const { return options().number<uint8_t>(field) != 0; }
  Attribute padding() const { return {"padding", flag(0) ? "VALID" : "SAME"}; }
  /// Applies the fused activation that this field names.
  Value activated(const Value& x, int field) const;

  /// Converts as TensorFlow's operator `op`.
  Items as_tensorflow(std::string_view op, Items inputs, const std::vector<Attribute>& attributes = {}) const;
  Items call_subgraph(int64_t number, const Items& inputs) const { return call_(number, inputs); }

 private:
  bool share_quantization() const;
  Item store(const Item& result, const Tensor& output) const;

  const Operator& op_;
  const Subgraph& graph_;
  Items inputs_;
  const CallSubgraph& call_;
  bool moves_levels_ = false;
};

struct Converter {
  enum Kind : uint8_t {
    Real,    ///< It computes on real numbers.
    Moving,  ///< It may work on levels, if its inputs and outputs have the same scale and zero point.
    Raw,     ///< It takes and gives tensors as they are stored.
  };

  template <class Convert>
  Converter(std::string_view name, Convert convert, Kind kind = Real)
      : name(name),
        convert([own = std::move(convert)](Node& node) { return Items{own(node)}; }),
        kind(kind) {}

  std::string_view name;
  std::function<Items(Node&)> convert;
  Kind kind;
};
using Converters = std::vector<Converter>;

const std::map<std::string_view, Converter>& converters();

// One table for each family.
Converters layer_converters();
Converters plain_converters();

}  // namespace ferrule::import::tflite
