#pragma once

#include "import/item.h"
#include "import/onnx/vocabulary.h"

namespace ferrule::import::onnx {

/// The inputs and outputs of a model. Where converting needs to know more of the inputs than the model and
/// the options say, a member throws a `InputDependence`.
class Ports {
 public:
  Ports(ir::Builder& builder, std::vector<ValueInfoProto> inputs, std::vector<ValueInfoProto> outputs,
        const ImportOptions& options);

  Items inputs() const;
  Vocabulary& vocabulary() { return vocabulary_; }
  bool may_branch() const { return options_.may_branch; }

  /// The elements of a small tensor, which may be formulas in the inputs' sizes. `reason` says who needs
  /// them.
  Dims elements_of(const Value& x, const std::string& reason) const;
  /// The value of an integer or bool formula. Nothing if it depends on more than the inputs' sizes.
  std::optional<int64_t> value_of(const Dim& formula, const std::string& reason);

  Imported finish(const Items& results);
  /// In place of that, for a model that cannot be imported until a call settles `dependence`.
  Imported needing(InputDependence dependence);

 private:
  const Sample* sample_of(int64_t input) const;
  bool is_absent(int64_t input) const;
  Item input(int64_t i) const;
  ir::Expr result_atom(const ValueInfoProto& output, const Item& result);
  Imported program(ir::Function main) const;

  ir::Builder& builder_;
  std::vector<ValueInfoProto> inputs_, outputs_;
  const ImportOptions& options_;
  ir::Exprs params_;
  std::vector<std::optional<Dims>> shapes_;  ///< Of each input, or of its items.
  Dims settled_;                             ///< The formulas whose values `Specialisation::sizes` gives.
  Vocabulary vocabulary_;
  PortNotes notes_;
};

}  // namespace ferrule::import::onnx
