#pragma once

#include "import/onnx/element_type.h"
#include "import/onnx/vocabulary.h"

namespace ferrule::import::onnx {

/// Gives tensors their contents, without a copy where the file's bytes will do.
class TensorReader {
 public:
  TensorReader(const Source& source, ir::Builder& builder, Vocabulary& vocabulary)
      : source_(source), builder_(builder), vocabulary_(vocabulary), files_(source.external_data) {}

  Item read(const TensorProto& tensor);
  /// The files of every tensor in the model, whether it has been read or not.
  const ExternalData& read_all_files(const ModelProto& model);

 private:
  runtime::Tensor read_array(const TensorProto& tensor, DType dtype, const Ints& shape);
  Bytes external_bytes(const TensorProto& tensor, int64_t size);

  const Source& source_;
  ir::Builder& builder_;
  Vocabulary& vocabulary_;
  ExternalData files_;
};

}  // namespace ferrule::import::onnx
