#include "emit/context.h"

#include <cstdlib>

#include "support/text.h"

namespace ferrule::emit {

bool wants_dump(std::string_view stage) {
  const char* wanted = std::getenv("FERRULE_DUMP");
  if (wanted == nullptr) return false;
  std::string list = fmt::format(",{},", wanted);
  return list.find(fmt::format(",{},", stage)) != std::string::npos ||
         list.find(",all,") != std::string::npos;
}

}  // namespace ferrule::emit
