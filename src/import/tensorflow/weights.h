#pragma once

#include "import/item.h"
#include "import/tensorflow/variables.h"

namespace ferrule::import::tensorflow {

/// The values of constants, variables and tables. Each is read once, and not copied where the file's bytes
/// will do.
class Weights {
 public:
  Weights(std::shared_ptr<const void> file, Variables variables)
      : file_(std::move(file)), variables_(std::move(variables)) {}

  Item read(const NodeDef& def, ir::Builder& builder);

 private:
  /// A constant, or the one element that fills it.
  struct Stored {
    ir::Expr constant;
    Ints shape;
    bool is_complex = false;
  };

  Stored decode(const TensorProto& proto) const;
  Table read_table(const NodeDef& def, ir::Builder& builder);

  std::shared_ptr<const void> file_;
  Variables variables_;
  std::map<const NodeDef*, Stored> stored_;
};

}  // namespace ferrule::import::tensorflow
