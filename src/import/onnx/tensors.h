#pragma once

#include "import/onnx/proto.h"

namespace ferrule::import::onnx {

/// Throws, naming the type, unless Ferrule has it.
DType dtype_of(int64_t element_type);

/// Gives tensors their contents, without a copy where the file's bytes will do.
class TensorReader {
 public:
  explicit TensorReader(const Source& source) : source_(source) {}

  runtime::Tensor read(const TensorProto& tensor);

 private:
  Bytes external_bytes(const TensorProto& tensor, int64_t size);

  const Source& source_;
  std::map<std::filesystem::path, Bytes> files_;
};

}  // namespace ferrule::import::onnx
