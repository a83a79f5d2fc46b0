#pragma once

#include <array>

#include "import/onnx/node.h"

namespace ferrule::import::onnx {

/// What gives a node its meaning: one of Ferrule's converters, a function of the model, or a user's operator.
using Meaning = std::variant<std::monostate, const Converter*, const FunctionProto*, const ir::OpDef*>;

/// Finds the meanings of a model's nodes.
class Catalog {
 public:
  explicit Catalog(const ModelProto& model);

  Meaning meaning_of(const NodeProto& node, const Opsets& opsets) const;
  /// The versions under which a function's nodes are read.
  Opsets opsets_in(const FunctionProto& function) const;

  /// Throws one error for all the operators that have none, in these nodes and in all that they call.
  void require_meanings(const std::vector<const NodeProto*>& nodes) const;

 private:
  class Survey;

  const ModelProto& model_;
  std::map<std::array<std::string_view, 3>, const FunctionProto*> functions_;
};

/// A domain that is not imported counts as version 1.
int64_t version_of(std::string_view domain, const Opsets& opsets);

}  // namespace ferrule::import::onnx
