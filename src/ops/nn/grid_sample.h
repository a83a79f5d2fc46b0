#pragma once

#include "ops/compose.h"

namespace ferrule::ops {

/// Reads a channels-last image at the points of a grid, [batch, positions..., coordinate]. Coordinates go
/// from -1 to 1, and list the image's last axis first.
struct GridSample {
  static constexpr const char* name = "nn.grid_sample";
  std::string mode = "linear";    ///< Or `nearest` or `cubic`.
  std::string padding = "zeros";  ///< Or `border` or `reflection`.
  bool aligns_corners = false;
  static void fields(auto&& f) {
    f("mode", &GridSample::mode);
    f("padding", &GridSample::padding);
    f("aligns_corners", &GridSample::aligns_corners);
  }

  Value formula(const Values& operands) const;
};

}  // namespace ferrule::ops
