#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ferrule::runtime {

/// The index of a version 7 file, as version 8 writes it. Nothing if it is malformed.
std::optional<std::string> upgrade_version_7(std::string_view index);

}  // namespace ferrule::runtime
