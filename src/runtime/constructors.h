#pragma once

#include "runtime/bytecode.h"

namespace ferrule::runtime {

/// A program's constructors, ready to make and recognise data values. Values know their constructor by
/// name, so they can pass between programs.
class Constructors {
 public:
  /// `list` must outlive this.
  explicit Constructors(std::span<const Constructor> list);

  Value make(int32_t index, std::span<Value> fields) const {
    return Value::make<DataObject>(symbols_[index], fields);
  }

  /// Whether constructor `index` made `value`. Throws if no constructor of that type did.
  bool made(int32_t index, const Value& value) const;

 private:
  std::span<const Constructor> list_;
  std::vector<Symbol> symbols_;
  Ints first_of_type_;
};

/// For a partial match.
Error no_match(const Value& value);

}  // namespace ferrule::runtime
