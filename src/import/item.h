#pragma once

#include <variant>

#include "import/list.h"
#include "ops/fourier.h"

namespace ferrule::import {

using ops::Complex;

/// A tensor that a program cannot hold, such as a string. It may be passed along, and only using it is an
/// error.
struct Unusable {
  Error why;
  std::string text;  ///< Of a constant string.
};

/// A tensor of a type that is no dtype. For a narrow one, such as int4, each u8 holds the bits of an element.
/// For strings, each i64 is a place in the model's vocabulary.
struct Encoded {
  Value bits;
  std::string_view type;  ///< Its name in ml_dtypes, or `string`.
};

/// A list of maps that share their keys. It can only be an output.
struct Maps {
  Value rows;
  std::string keys;  ///< As a JSON array.
};

/// A table of integer keys that never changes.
struct Table {
  Value keys, values;
};

/// An optional that holds nothing. One that holds something is that thing.
struct Absent {};

/// What an edge of a source graph carries. A variable never changes, so its handle is its value.
struct Item : std::variant<std::monostate, Value, List, Unusable, Encoded, Maps, Complex, Table, Absent> {
  using variant::variant;

  explicit operator bool() const { return index() != 0; }
  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
  /// These throw if it is anything else.
  const Value& tensor() const;
  const List& list() const;
};
using Items = std::vector<Item>;

inline Items items_of(const Values& tensors) { return {tensors.begin(), tensors.end()}; }

}  // namespace ferrule::import
