#pragma once

#include <string>
#include <vector>

#include "runtime/objects.h"

// The names of the fields in this file are part of the file format.

namespace ferrule::runtime {

/// One dimension of a tensor: fixed, or known only when the model runs.
struct Dim {
  int64_t size = -1;    ///< -1 unless fixed.
  int32_t symbol = -1;  ///< The symbol that it gives a value, or must agree with.
  std::string text;     ///< For an open dimension: its name or formula.
  static void fields(auto&& f) {
    f("size", &Dim::size);
    f("symbol", &Dim::symbol);
    f("text", &Dim::text);
  }
};

std::string to_string(const Dim& dim);

enum class PortKind : uint8_t {
  Tensor,
  UnrankedTensor,
  Shape,  ///< A tensor of integers. It is its elements that `shape` describes.
  Other,
  ArrayOfTensors,  ///< Of `dtype`. Like anything but a tensor or a shape, it is checked as it is used.
};

/// What is expected of an input, an output, or a value whose type is narrowed.
struct Port {
  std::string name;
  std::string type;  ///< In the text form.
  PortKind kind = PortKind::Other;
  DType dtype = DType::Unknown;
  std::vector<Dim> shape;
  /// For an input that may be left out, the symbol that is 1 if it was given and otherwise 0. The program
  /// sees that as the size of an extra first axis.
  int32_t presence = -1;
  /// How the value stands for one that programs do not have. For a type that is narrower than any dtype,
  /// this is its name in ml_dtypes, and each u8 holds one element. With `optional`, an input may be nothing,
  /// and an output is an array of one item or none. `strings` and a JSON array: each i64 is a place in that
  /// array, or beyond it for a string that the model does not know. `maps` and such an array: the keys of the
  /// columns.
  std::string convention;
  static void fields(auto&& f) {
    f("name", &Port::name);
    f("type", &Port::type);
    f("kind", &Port::kind);
    f("dtype", &Port::dtype);
    f("shape", &Port::shape);
    f("presence", &Port::presence);
    f("convention", &Port::convention);
  }

  bool is_optional() const { return presence >= 0; }
  bool takes_nothing() const { return is_optional() || convention == "optional"; }
  bool holds_strings() const { return convention.starts_with("strings "); }
  bool is_tensor() const { return kind == PortKind::Tensor || kind == PortKind::UnrankedTensor; }

  /// Throws unless `value` fits, and gives sizes to those `symbols` that are still -1. A number becomes a
  /// scalar.
  void admit(Value& value, std::span<int64_t> symbols) const;
};

/// How to speak of a symbolic size.
struct SizeName {
  std::string name;
  std::string input;  ///< The first input that has it as a dimension, if any does.
  static void fields(auto&& f) {
    f("name", &SizeName::name);
    f("input", &SizeName::input);
  }
};

/// The error for a requirement that these sizes do not meet.
Error unmet(const std::string& message, std::span<const SizeName> names, std::span<const int64_t> sizes);

/// A text that came with a model.
struct MetadataEntry {
  std::string key, value;
  static void fields(auto&& f) {
    f("key", &MetadataEntry::key);
    f("value", &MetadataEntry::value);
  }
};

/// What a model takes and gives.
struct Signature {
  std::vector<Port> inputs, outputs;
  bool returns_tuple = false;  ///< Whether the outputs are the items of the result, or the result itself.
  std::vector<SizeName> symbols;
  std::vector<MetadataEntry> metadata;
  static void fields(auto&& f) {
    f("inputs", &Signature::inputs);
    f("outputs", &Signature::outputs);
    f("returns_tuple", &Signature::returns_tuple);
    f("symbols", &Signature::symbols);
    f("metadata", &Signature::metadata);
  }

  /// Checks the arguments against `inputs` and sets `values` to the size that each symbol has in them. An
  /// empty value leaves an input out.
  void bind(std::span<Value> arguments, Ints& values) const;

  /// The parts of a run's result, one for each output.
  std::span<const Value> outputs_of(const Value& result) const;

  /// Checks that `given` can receive output `index`, which has this dtype and shape in this run.
  void check_destination(size_t index, const Tensor& given, DType dtype,
                         std::span<const int64_t> shape) const;
};

}  // namespace ferrule::runtime
