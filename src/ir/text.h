#pragma once

// The text form of the graph IR. docs/text-form.md gives its grammar.

#include "ir/expr.h"

namespace ferrule::ir {

inline constexpr int64_t text_version = 1;

enum class Weights : uint8_t {
  Written,  ///< The text parses back.
  Elided,   ///< Large constants show only their types.
};

std::string to_text(const Module& module, Weights weights = Weights::Written);

/// Whether `content` starts like the text form.
bool is_text_form(std::string_view content);

/// Errors give the line and column in `file`. Types are not checked: `normalize` does that.
Module parse_text(std::string_view text, const std::string& file = "");

}  // namespace ferrule::ir
