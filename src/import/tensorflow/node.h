#pragma once

#include <set>

#include "import/item.h"
#include "import/tensorflow/proto.h"

namespace ferrule::import::tensorflow {

/// Gives the value of a Const or of a variable.
using ReadWeight = std::function<Item(const NodeDef&)>;

/// Whether an attribute says nothing that the operands do not, as `T` and `N` do, or is only an annotation.
bool is_implied(const NodeDef& def, std::string_view attribute);

/// A node being converted. It notes which attributes were read, so that none is silently ignored.
///
/// A saved model leaves out the attributes that have their default, so a converter must know each default.
class Node : public SourceNode {
 public:
  Node(const NodeDef& def, Items inputs, const std::set<int64_t>& wanted, ir::Builder& builder,
       const ReadWeight& weight)
      : SourceNode(def.op, builder),
        def_(def),
        inputs_(std::move(inputs)),
        wanted_(wanted),
        weight_(weight) {}

  /// By the operator's converter, or else by the user's operator that stands for it.
  Items convert();
  /// By the operator's converter, with these inputs in place of its own.
  Items convert_with(Items inputs);

  bool wants_output(int64_t port) const { return wanted_.contains(port); }
  Item weight() const { return weight_(def_); }

  int64_t input_count() const { return std::ssize(inputs_); }
  const Items& items() const { return inputs_; }
  const Item& item(int64_t i) const;
  const Value& input(int64_t i) const { return item(i).tensor(); }
  /// At least one. A negative `end` counts from the last.
  Values inputs(int64_t begin = 0, std::optional<int64_t> end = std::nullopt) const;
  /// An input with one element, as a scalar.
  Value scalar_input(int64_t i) const { return reshape(input(i), {}); }

  // Inputs that decide sizes. Any that depend on data are read at run time.
  Dims sizes(int64_t i) const;
  Dim size(int64_t i) const;
  Dims signed_sizes(int64_t i) const;
  // Inputs that decide structure, and so must be fixed.
  Ints integers(int64_t i, std::string_view role) const;
  int64_t integer(int64_t i, std::string_view role) const;
  int64_t axis(int64_t i, int64_t rank) const { return resolve_axis(integer(i, "axis"), rank); }

  bool has_attr(std::string_view name) const;
  int64_t int_attr(std::string_view name, std::optional<int64_t> absent = std::nullopt);
  bool flag(std::string_view name, bool absent = false);
  double float_attr(std::string_view name, std::optional<double> absent = std::nullopt);
  std::string string_attr(std::string_view name, std::optional<std::string> absent = std::nullopt);
  /// A string that must be one of `choices`; the first is the default.
  std::string choice(std::string_view name, const std::vector<std::string>& choices);
  DType type_attr(std::string_view name, std::optional<DType> absent = std::nullopt);
  /// The dtype of the parts, if the attribute is a complex type.
  std::optional<DType> complex_attr(std::string_view name);
  Names strings_attr(std::string_view name);
  PartialShape shape_attr(std::string_view name);
  Ints ints_attr(std::string_view name, std::optional<Ints> absent = std::nullopt);
  std::vector<double> floats_attr(std::string_view name);
  /// For attributes that have no bearing on the result.
  void ignore(const Names& names) { read_.insert(names.begin(), names.end()); }

  void require_all_read() const;

 private:
  std::optional<AttrValue> find(std::string_view name, AttrValue::Kind kind, bool is_list, bool required);

  const NodeDef& def_;
  Items inputs_;
  const std::set<int64_t>& wanted_;
  const ReadWeight& weight_;
  std::set<std::string_view> read_;
};

/// Translates one operator. It leaves the checking of shapes to the operators that it calls.
class Converter {
 public:
  /// `convert` returns what an `Item` can be, `Values` or `Items`.
  template <class Convert>
  Converter(std::string_view name, Convert convert, Names outputs = {})
      : name(name),
        convert([convert = std::move(convert)](Node& node) { return as_items(convert(node)); }),
        outputs(std::move(outputs)) {}

  std::string_view name;
  std::function<Items(Node&)> convert;
  Names outputs;  ///< Functions refer to outputs by name. Empty unless there are several names.

 private:
  static Items as_items(Items items) { return items; }
  static Items as_items(const Item& item) { return {item}; }
  static Items as_items(const Values& values) { return {values.begin(), values.end()}; }
};
using Converters = std::vector<Converter>;

/// Null if there is none.
const Converter* find_converter(std::string_view op);
const std::map<std::string_view, Converter>& converters();
/// For a node of an ordinary operator, if complex numbers go in or come out.
std::optional<Items> convert_complex(Node& node);

// One table for each family.
Converters elementwise_converters();
Converters shape_converters();
Converters block_converters();
Converters slicing_converters();
Converters scatter_converters();
Converters search_converters();
Converters reduction_converters();
Converters matrix_converters();
Converters window_converters();
Converters norm_converters();
Converters resize_converters();
Converters detection_converters();
Converters recurrent_converters();
Converters random_converters();
Converters quantized_converters();
Converters complex_converters();
Converters sparse_converters();
Converters resource_converters();
Converters list_converters();
Converters plumbing_converters();

}  // namespace ferrule::import::tensorflow
