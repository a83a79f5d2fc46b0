#pragma once

#include "import/tensorflow/proto.h"

namespace ferrule::import::tensorflow {

bool is_checkpoint_index(std::string_view content);

/// A tensor bundle: `prefix.index`, a table in LevelDB's format, says where in `prefix.data-*` each tensor
/// lies. Whatever is read is checked against its CRC.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& prefix);

  /// `part` is empty, or is the whole shape and a range for each axis, as in `10 3 5,5:-`.
  runtime::Tensor read(std::string_view key, std::string_view part = "");

 private:
  using Entries = std::vector<std::pair<std::string, std::string>>;

  Entries read_block(std::string_view handle) const;
  runtime::Tensor read_whole(const std::string& key);
  runtime::Tensor read_data(std::string_view entry, std::string_view name) const;
  runtime::Tensor join_slices(const std::string& key, std::string_view entry) const;
  const std::string& entry_for(const std::string& key, std::string_view name) const;

  std::string prefix_;
  Bytes index_;
  std::map<std::string, std::string> entries_;
  std::map<std::string, runtime::Tensor> tensors_;  ///< Those that have been read.
};

}  // namespace ferrule::import::tensorflow
