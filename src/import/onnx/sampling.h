#pragma once

#include "import/node.h"

namespace ferrule::import::onnx {

/// The terms whose sum interpolates channels-last `images` linearly, one for each corner of the cell around a
/// place. Outside an image are zeros. `numbers` chooses the image, and `places` has a coordinate for each
/// spatial axis. They broadcast together, and the terms have an axis of channels after theirs.
Values weighted_corners(const Value& images, const Value& numbers, const Values& places);

}  // namespace ferrule::import::onnx
