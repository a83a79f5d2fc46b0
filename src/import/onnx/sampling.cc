#include "import/onnx/sampling.h"

#include "import/gather.h"
#include "ops/arrange.h"

namespace ferrule::import::onnx {

Values weighted_corners(const Value& images, const Value& numbers, const Values& places) {
  if (places.size() > 4)
    throw Error(ErrorKind::Unsupported, "sampling {} axes at once is not supported", places.size());
  Value pixels = merge_axes(images, 0, images.rank() - 1);
  return map(iota(0, int64_t{1} << places.size()), [&](int64_t corner) {
    Value pixel = cast(DType::I64, numbers), weight = images.scalar(1.0);
    for (int64_t axis = 0; axis < std::ssize(places); ++axis) {
      const Dim& size = images.dim(axis + 1);
      Value at = floor(places[axis]) + static_cast<double>(corner >> axis & 1);
      pixel = pixel * pixel.scalar(size) + clamped_indices(at, size);
      weight = weight * where((0 <= at) & (at < at.scalar(size)), 1 - abs(at - places[axis]), at.scalar(0.0));
    }
    return gather(pixels, pixel, 0) * insert_axis(weight, weight.rank());
  });
}

}  // namespace ferrule::import::onnx
