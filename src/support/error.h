#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <string>

#include "support/text.h"

namespace ferrule {

/// Where a piece of a program came from. Cheap to copy; empty when unknown.
class Origin {
 public:
  Origin() = default;
  /// `file` may be empty; `place` reads like `node "conv1" (Conv)` or `line 3, column 7`.
  Origin(std::string file, std::string place);

  explicit operator bool() const { return parts_ != nullptr; }
  std::string place() const { return parts_ ? parts_->second : ""; }
  friend std::string to_string(const Origin& origin);

 private:
  std::shared_ptr<const std::pair<std::string, std::string>> parts_;
};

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

/// Says what went wrong, where, and what would work.
class Error : public std::exception {
 public:
  template <class... Args>
  Error(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args)
      : kind_(kind), text_(fmt::format(format, std::forward<Args>(args)...)) {}

  ErrorKind kind() const { return kind_; }
  const char* what() const noexcept override { return text_.c_str(); }

  /// Names the place, unless an inner handler already has.
  Error& at(const Origin& origin);
  Error& note(std::string_view line);
  Error& hint(std::string_view advice);

 private:
  ErrorKind kind_;
  std::string text_;
  bool located_ = false;
};

[[noreturn]] void fail_assertion(const char* condition, const char* file, int line);

}  // namespace ferrule

/// An invariant of Ferrule itself. Bad input throws `Error` instead.
#define FERRULE_ASSERT(condition) \
  ((condition) ? void() : ::ferrule::fail_assertion(#condition, __FILE_NAME__, __LINE__))
#define FERRULE_UNREACHABLE() ::ferrule::fail_assertion("unreachable", __FILE_NAME__, __LINE__)
