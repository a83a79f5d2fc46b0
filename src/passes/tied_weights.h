#pragma once

// A language model often looks up its tokens in the very matrix that its last matmul uses. That matrix is
// stored once, as the matmul's panels, and the lookup reads it there.

#include "passes/rewrite.h"

namespace ferrule::passes {

class TiedWeights {
 public:
  /// Notes that `matrix` is packed in panels of this width, if it is a constant or the transpose of one.
  void add_packed(const Value& matrix, int64_t width);

  /// If the call takes rows from a table that is the transpose of such a matrix, those rows from its panels.
  Value look_up(const Site& site) const;

 private:
  struct Packed {
    ir::Expr constant;
    bool is_transposed;  ///< The constant has the table's layout, and not the matrix's.
    int64_t width;
  };
  std::vector<Packed> packed_;
};

}  // namespace ferrule::passes
