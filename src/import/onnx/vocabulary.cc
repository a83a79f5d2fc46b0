#include "import/onnx/vocabulary.h"

#include <nlohmann/json.hpp>

namespace ferrule::import::onnx {

int64_t Vocabulary::number_of(std::string_view word) {
  auto [entry, is_new] = numbers_.try_emplace(word, std::ssize(words_));
  if (is_new) words_.push_back(word);
  return entry->second;
}

std::string as_json(const Names& words) try {
  return nlohmann::json(words).dump();
} catch (const nlohmann::json::type_error&) {
  throw Error(ErrorKind::Format, "the model holds a string that is not UTF-8");
}

}  // namespace ferrule::import::onnx
