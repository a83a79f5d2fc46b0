#include "runtime/constructors.h"

namespace ferrule::runtime {

Constructors::Constructors(std::span<const Constructor> list) : list_(list) {
  for (int64_t i = 0; i < std::ssize(list); ++i) {
    symbols_.push_back(intern_symbol(list[i].name));
    first_of_type_.push_back(i > 0 && list[i].type == list[i - 1].type ? first_of_type_.back() : i);
  }
}

bool Constructors::made(int32_t index, const Value& value) const {
  if (value.kind() == ValueKind::Data) {
    const auto& data = static_cast<const DataObject&>(*value.object());
    int64_t first = first_of_type_[index];
    for (int64_t i = first; i < std::ssize(list_) && first_of_type_[i] == first; ++i) {
      if (symbols_[i] == data.constructor && list_[i].arity == std::ssize(data.items)) return i == index;
    }
  }
  value.refuse("a value of type " + printable(list_[index].type));
}

Error no_match(const Value& value) { return {ErrorKind::Value, "no clause matches {}", describe(value)}; }

}  // namespace ferrule::runtime
