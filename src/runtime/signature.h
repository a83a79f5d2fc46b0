#pragma once

#include <string>
#include <vector>

#include "runtime/tensor.h"
#include "support/error.h"

namespace ferrule::runtime {

/// One dimension of an input or output: fixed, or known only when the model runs.
struct Dim {
  int64_t size = -1;    ///< -1 unless fixed.
  int32_t symbol = -1;  ///< For an open dimension of an input: the symbol that it gives a value.
  std::string text;     ///< For an open dimension: its name or formula.
  static void fields(auto&& f) {
    f("size", &Dim::size);
    f("symbol", &Dim::symbol);
    f("text", &Dim::text);
  }
};

struct Port {
  std::string name;
  DType dtype = DType::Unknown;
  std::vector<Dim> shape;
  static void fields(auto&& f) {
    f("name", &Port::name);
    f("dtype", &Port::dtype);
    f("shape", &Port::shape);
  }
};

std::string to_string(const Dim& dim);

/// What a model takes and gives.
struct Signature {
  std::vector<Port> inputs, outputs;
  int32_t symbols = 0;
  static void fields(auto&& f) {
    f("inputs", &Signature::inputs);
    f("outputs", &Signature::outputs);
    f("symbols", &Signature::symbols);
  }

  /// Checks the arguments against `inputs` and sets `values` to the size that each symbol has in them.
  void bind(std::span<const Tensor> arguments, Ints& values) const;

  /// Checks that `given` can receive output `index`, whose shape is `shape` in this run.
  void check_destination(size_t index, const Tensor& given, const Ints& shape) const;

  /// The error for a requirement that these values of the symbols do not meet.
  Error unmet(const std::string& message, const Ints& values) const;
};

}  // namespace ferrule::runtime
