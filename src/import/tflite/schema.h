#pragma once

// The parts of TensorFlow Lite's schema that inference needs. Strings point into the file, and every number
// of a tensor has been checked.

#include "import/tflite/records.h"
#include "support/dtype.h"

namespace ferrule::import::tflite {

struct Tensor {
  std::string_view name, data;
  int64_t type = 0;
  Ints shape;
  Ints open_shape;  ///< With -1 for an open size.
  /// If it is quantised: one of each, or one for each position of `axis`.
  std::vector<float> scales;
  Ints zeros;
  int64_t axis = 0;
  bool is_variable = false, is_sparse = false, has_other_quantization = false;

  bool is_int4() const { return type == 17; }
  /// Throws, naming the type, unless Ferrule has it. An int4 is held in an i8.
  DType dtype() const;
};

struct Operator {
  std::string name;
  Ints inputs, outputs;  ///< An input that is left out is -1.
  Record options;
};

struct Subgraph {
  std::vector<Tensor> tensors;
  Ints inputs, outputs;
  std::vector<Operator> operators;
};

struct Signature {
  std::string_view key;
  int64_t subgraph = 0;
  std::vector<std::pair<std::string_view, int64_t>> inputs, outputs;
};

struct Model {
  std::vector<Subgraph> subgraphs;
  std::vector<Signature> signatures;
};

Model decode_model(Record::File& file);

}  // namespace ferrule::import::tflite
