#include "support/error.h"

namespace ferrule {

Origin::Origin(std::string file, std::string place)
    : parts_(std::make_shared<std::pair<std::string, std::string>>(std::move(file), std::move(place))) {}

std::string to_string(const Origin& origin) {
  if (!origin) return "";
  const auto& [file, place] = *origin.parts_;
  return file.empty() || place.empty() ? file + place : file + ", " + place;
}

Error& Error::at(const Origin& origin) {
  if (located_ || to_string(origin).empty()) return *this;
  located_ = true;
  text_.insert(std::min(text_.find('\n'), text_.size()), "\n  at " + to_string(origin));
  return *this;
}

Error Error::within(std::string_view context) const {
  Error outer = *this;
  outer.text_.insert(0, fmt::format("{}: ", context));
  return outer;
}

Error& Error::note(std::string_view line) {
  text_.append("\n  ").append(line);
  return *this;
}

Error& Error::hint(std::string_view advice) { return note(fmt::format("hint: {}", advice)); }

void fail(ErrorKind kind, std::string_view message) { throw Error(kind, "{}", message); }

void fail_assertion(const char* condition, const char* file, int line) {
  throw Error(ErrorKind::Internal, "internal error: `{}` fails at {}:{}; this is a bug in Ferrule", condition,
              file, line);
}

}  // namespace ferrule
