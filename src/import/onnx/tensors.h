#pragma once

#include "import/onnx/element_type.h"
#include "import/onnx/proto.h"

namespace ferrule::import::onnx {

/// Gives tensors their contents, without a copy where the file's bytes will do.
class TensorReader {
 public:
  TensorReader(const Source& source, ir::Builder& builder) : source_(source), builder_(builder) {}

  Item read(const TensorProto& tensor);

 private:
  runtime::Tensor read_array(const TensorProto& tensor, DType dtype, const Ints& shape);
  Bytes external_bytes(const TensorProto& tensor, int64_t size);

  const Source& source_;
  ir::Builder& builder_;
  std::map<std::filesystem::path, Bytes> files_;
};

}  // namespace ferrule::import::onnx
