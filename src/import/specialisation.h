#pragma once

// Some models decide their own structure by their inputs: a reduction's axes may be one. An importer then
// stops and says what it depends on. The driver reads that from the arguments of each call, and imports the
// model again, specialised to it.

#include <map>
#include <optional>

#include "ir/expr.h"

namespace ferrule::import {

/// It is thrown, and is no `Error`, so that nothing on the way takes it for one.
struct InputDependence {
  enum class About : uint8_t {
    Rank,      ///< Of an input, or of its items. Also whether an optional one is there.
    Contents,  ///< Of an input.
    Size,      ///< The value of an integer or bool formula in the inputs' sizes.
  };
  About about;
  int64_t input = -1;
  ir::Dim size;
  std::string reason;  ///< What depends on it.
  std::string remedy;  ///< How a user can remove the dependence.
};

/// What a call has shown of one input.
struct Sample {
  bool is_absent = false;
  bool is_empty_list = false;
  std::optional<int64_t> rank;  ///< Nothing for a list whose items do not share one.
  std::optional<runtime::Tensor> contents;
};

struct Specialisation {
  std::map<int64_t, Sample> inputs;
  Ints sizes;  ///< In the order in which an importer that has `inputs` asks for them.
};

/// More than this is data, and no program is compiled for it.
inline constexpr int64_t most_structural_elements = 256;

}  // namespace ferrule::import
