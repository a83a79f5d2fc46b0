#pragma once

#include "import/tensorflow/proto.h"

namespace ferrule::import::tensorflow {

bool is_checkpoint_index(std::string_view content);

/// A tensor bundle: `prefix.index`, a table in LevelDB's format, says where in `prefix.data-*` each tensor
/// lies. Whatever is read is checked against its CRC.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& prefix);

  runtime::Tensor read(std::string_view key);

 private:
  std::string prefix_;
  Bytes index_;
  std::map<std::string, std::string_view, std::less<>> entries_;
  std::map<std::string_view, runtime::Tensor> tensors_;  ///< Those that have been read.
};

}  // namespace ferrule::import::tensorflow
