#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <string>

#include "ferrule/error.h"
#include "support/text.h"

namespace ferrule {

/// Where a piece of a program came from. Cheap to copy; empty when unknown.
class Origin {
 public:
  Origin() = default;
  /// `file` may be empty; `place` reads like `node "conv1" (Conv)` or `line 3, column 7`.
  Origin(std::string file, std::string place);

  explicit operator bool() const { return parts_ != nullptr; }
  std::string place() const { return parts_ != nullptr ? parts_->second : ""; }
  friend std::string to_string(const Origin& origin);

 private:
  std::shared_ptr<const std::pair<std::string, std::string>> parts_;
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
  /// The same error, with `context` and a colon before its message.
  Error within(std::string_view context) const;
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
