#pragma once

// The JSON form of the graph IR. docs/text-form.md describes it.

#include "ir/expr.h"

namespace ferrule::ir {

inline constexpr int64_t json_version = 1;

/// What one JSON text holds: a node, a scalar expression, a plain value, or lists and maps of them. A node
/// that it reaches twice is one node when it is read back.
struct Document {
  using List = std::vector<Document>;
  using Map = std::vector<std::pair<std::string, Document>>;
  std::variant<std::monostate, bool, int64_t, double, std::string, Ref, Dim, List, Map> content;
};

std::string to_json(const Document& document);

/// Whether `content` starts like the JSON form.
bool is_json_form(std::string_view content);

/// Types are not checked: `TypeChecker` does that.
Document from_json(std::string_view text);

}  // namespace ferrule::ir
