#pragma once

#include <variant>

#include "import/tensorflow/list.h"

namespace ferrule::import::tensorflow {

/// A tensor that a program cannot hold, such as a string. It may be passed along, and only using it is an
/// error.
struct Unusable {
  Error why;
  std::string text;  ///< Of a constant string.
};

/// What an edge carries. A variable never changes, so its handle is its value.
struct Item : std::variant<std::monostate, Value, List, Unusable> {
  using variant::variant;

  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
  /// These throw if it is anything else.
  const Value& tensor() const;
  const List& list() const;
};
using Items = std::vector<Item>;

}  // namespace ferrule::import::tensorflow
