#pragma once

#include <unordered_map>

#include "import/onnx/proto.h"

namespace ferrule::import::onnx {

/// Numbers the strings that a model holds, so that its program needs only integers. The empty one is 0.
class Vocabulary {
 public:
  Vocabulary() { number_of(""); }

  int64_t number_of(std::string_view word);
  const Names& words() const { return words_; }

 private:
  Names words_;
  std::unordered_map<std::string_view, int64_t> numbers_;
};

/// Throws unless each is UTF-8.
std::string as_json(const Names& words);

}  // namespace ferrule::import::onnx
