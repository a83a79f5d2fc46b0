#pragma once

// A language model often looks up its tokens in the very matrix that its last matmul uses. That matrix is
// stored once, as the matmul's panels, and the lookup reads it there.

#include "passes/rewrite.h"

namespace ferrule::passes {

class TiedWeights {
 public:
  /// Notes how `matrix` is packed, if it is a constant or the transpose of one, with any padding.
  void add_packed(const Value& matrix, int64_t width, int64_t interleave);

  /// If the call takes rows from a table that is the transpose of such a matrix, those rows from its panels.
  Value look_up(const Site& site) const;

 private:
  struct Packed {
    ir::Expr constant;
    bool is_transposed;  ///< The constant has the table's layout, and not the matrix's.
    ir::Dim depth;       ///< With the padding.
    int64_t width, interleave;
  };
  std::vector<Packed> packed_;
};

}  // namespace ferrule::passes
