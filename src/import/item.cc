#include "import/item.h"

namespace ferrule::import {
namespace {

template <class T>
const T& expect_item(const Item& item, const char* wanted) {
  if (const T* held = item.as<T>()) return *held;
  if (const auto* unusable = item.as<Unusable>()) throw Error(unusable->why);
  if (item.as<Maps>() != nullptr) throw Error(ErrorKind::Unsupported, "a list of maps can only be an output");
  if (item.as<Table>() != nullptr) throw Error(ErrorKind::Unsupported, "a table can only be looked into");
  if (item.as<Complex>() != nullptr) {
    throw Error(ErrorKind::Unsupported, "complex numbers are not supported here")
        .hint("take their real and imaginary parts first");
  }
  if (const auto* encoded = item.as<Encoded>()) {
    if (encoded->type == "string")
      throw Error(ErrorKind::Unsupported, "strings can only be moved, compared or looked up");
    throw Error(ErrorKind::Unsupported, "{} can only be moved, cast or dequantised", encoded->type)
        .hint("cast it to a wider type first");
  }
  throw Error(item.as<List>() != nullptr ? ErrorKind::Unsupported : ErrorKind::Type,
              "{} is needed here, not {}", wanted,
              item.as<List>() != nullptr     ? "a list"
              : item.as<Value>() != nullptr  ? "a tensor"
              : item.as<Absent>() != nullptr ? "an empty optional"
                                             : "nothing");
}

}  // namespace

const Value& Item::tensor() const { return expect_item<Value>(*this, "a tensor"); }

const List& Item::list() const { return expect_item<List>(*this, "a list of tensors"); }

}  // namespace ferrule::import
