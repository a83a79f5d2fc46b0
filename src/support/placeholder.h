#pragma once

#include "support/file.h"

namespace ferrule {

/// Throws if `content` is what a checkout or a download leaves in the place of a file, such as a Git LFS
/// pointer. Messages call it `name`.
void refuse_placeholder(std::string_view content, const std::string& name);

/// Reads a file of raw numbers, for which a placeholder would otherwise pass.
Bytes read_weights_file(const std::filesystem::path& path);

}  // namespace ferrule
