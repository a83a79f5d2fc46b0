#pragma once

#include <cstdint>
#include <string_view>

namespace ferrule {

/// In Python, each kind is a subclass of `ferrule.Error`.
enum class ErrorKind : uint8_t {
  Value,        ///< A wrong shape, name, attribute or option.
  Type,         ///< A wrong dtype or kind of value.
  Index,        ///< An index that came from data is out of range.
  Unsupported,  ///< Valid, but beyond what Ferrule does.
  Format,       ///< A damaged or foreign model or artifact.
  File,         ///< The system refused to read or write.
  Memory,
  Internal,  ///< A bug in Ferrule.
};

/// Throws an error of this kind. Like all of Ferrule's, it is a `std::exception`.
[[noreturn]] void fail(ErrorKind kind, std::string_view message);

}  // namespace ferrule
