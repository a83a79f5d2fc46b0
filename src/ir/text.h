#pragma once

// The text form of the graph IR. docs/text-form.md gives its grammar.

#include "ir/expr.h"

namespace ferrule::ir {

inline constexpr int64_t text_version = 1;

enum class Weights : uint8_t {
  Written,  ///< The text parses back.
  Elided,   ///< Large constants show only their types.
};

/// Of a module, an expression, a type or a pattern. It parses back as an equal node.
std::string to_text(const Ref& node, Weights weights = Weights::Written);
std::string to_text(const Module& module, Weights weights = Weights::Written);
std::string to_text(const Dim& scalar);

/// For people: with no header, and no large constants.
std::string to_string(const Ref& node);
/// Without this, formatting a type would find fmt's own `to_string`.
inline std::string to_string(const Type& type) { return to_string(Ref(type)); }
/// The same for several types, whose variables get names that tell them apart.
std::vector<std::string> to_strings(const Types& types);

/// Whether `content` starts like the text form.
bool is_text_form(std::string_view content);

/// Errors give the line and column in `file`. Types are not checked: `TypeChecker` does that.
std::variant<Ref, Dim> parse_any(std::string_view text, const std::string& file = "");
/// The same, for a text that must hold a module.
Module parse_text(std::string_view text, const std::string& file = "");

/// What `use prelude` adds to a module, in the text form.
extern const std::string_view prelude_text;

}  // namespace ferrule::ir
