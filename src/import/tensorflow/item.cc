#include "import/tensorflow/item.h"

namespace ferrule::import::tensorflow {
namespace {

template <class T>
const T& expect_item(const Item& item, const char* wanted) {
  if (const T* held = item.as<T>()) return *held;
  if (const auto* unusable = item.as<Unusable>()) throw Error(unusable->why);
  throw Error(item.as<List>() != nullptr ? ErrorKind::Unsupported : ErrorKind::Type,
              "{} is needed here, not {}", wanted,
              item.as<List>() != nullptr    ? "a list"
              : item.as<Value>() != nullptr ? "a tensor"
                                            : "nothing");
}

}  // namespace

const Value& Item::tensor() const { return expect_item<Value>(*this, "a tensor"); }

const List& Item::list() const { return expect_item<List>(*this, "a TensorList or TensorArray"); }

}  // namespace ferrule::import::tensorflow
