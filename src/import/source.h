#pragma once

#include <filesystem>
#include <map>
#include <variant>

#include "ir/expr.h"
#include "support/file.h"

namespace ferrule::import {

/// A model as the user has it.
struct Source {
  Bytes content;
  std::filesystem::path path;        ///< Empty for a model in memory.
  std::optional<ir::Module> module;  ///< In place of any content.

  static Source from_file(const std::filesystem::path& path) { return {read_file(path), path}; }
  /// How to refer to it in a message.
  std::string name() const { return path.empty() ? "the model" : quote(path.native()); }
};

/// A fixed size, or the name of a symbolic one. The empty name is a size that nothing else shares.
using DimSpec = std::variant<int64_t, std::string>;
using ShapeSpecs = std::map<std::string, std::vector<DimSpec>>;

struct ImportOptions {
  ShapeSpecs shapes;                 ///< By input name; these replace what the model declares.
  std::vector<std::string> outputs;  ///< Any tensors of the source; empty for its own outputs.
  std::string entry = "main";        ///< Which function of a module to compile.
};

struct Imported {
  ir::Module module;
  std::string entry = "main";
};

/// Tells the format by the content. For a file that is no model, the error says what it seems to be.
Imported import_model(const Source& source, const ImportOptions& options);

}  // namespace ferrule::import
