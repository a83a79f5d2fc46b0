#pragma once

#include <filesystem>
#include <map>
#include <variant>

#include "import/specialisation.h"
#include "ir/builder.h"
#include "support/file.h"

namespace ferrule::import {

/// A name for users, and the tensor of a graph that it stands for.
using NamedTensors = std::vector<std::pair<std::string, std::string>>;

/// What a TensorFlow function in memory has besides its graph.
struct TracedFunction {
  NamedTensors inputs, outputs;
  std::map<std::string, runtime::Tensor> captures;  ///< The values of placeholders, by name.
  /// The keys and the values of the table that a placeholder stands for. It must have these dtypes.
  std::function<std::pair<runtime::Tensor, runtime::Tensor>(const std::string& name, DType keys,
                                                            DType values)>
      read_table;
};

/// The files that hold an ONNX model's weights, by their paths within its folder.
using ExternalData = std::map<std::filesystem::path, Bytes>;

/// A model as the user has it.
struct Source {
  Bytes content;
  std::filesystem::path path;        ///< Empty for a model in memory.
  std::optional<ir::Module> module;  ///< In place of any content.
  std::optional<TracedFunction> traced;
  ExternalData external_data;  ///< Those that have been read already.

  /// A SavedModel's folder stands for the graph file in it.
  static Source from_file(const std::filesystem::path& path);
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
  /// Any tensors of a TensorFlow graph, in place of its inputs. Or ONNX inputs that have initializers.
  std::vector<std::string> inputs;
  std::string signature;  ///< Which one of a SavedModel; empty for its default.
  Specialisation specialisation;
  bool may_branch = true;  ///< If not, a model that has a choice is specialised instead.
};

/// What a signature says beyond the types of the entry point.
struct PortNotes {
  /// The inputs that may be left out. Each has an extra first axis, whose size is 1 or, if it was left out,
  /// 0.
  Ints optional_inputs;
  /// `runtime::Port::convention`, by the name of an input or output.
  std::map<std::string, std::string> conventions;
  std::map<std::string, std::string> metadata;
};

struct Imported {
  ir::Module module;
  std::string entry = "main";
  PortNotes ports;
  /// If there is one, the entry point has only its parameters, its result type and the names of its results.
  std::optional<InputDependence> dependence;
  /// With a dependence, all of it. The specialised import may come after the files have changed.
  ExternalData external_data;
};

/// Tells the format by the content. For a file that is no model, the error says what it seems to be.
Imported import_model(const Source& source, const ImportOptions& options, const ir::Evaluator& evaluate);

}  // namespace ferrule::import
