#pragma once

#include <deque>

#include "ir/builder.h"
#include "loop/stmt.h"
#include "target/target.h"
#include "te/contraction.h"
#include "te/schedule.h"

namespace ferrule::kernels {

/// A user's schedule as operators of the graph IR, one for each stage at its root. From there on it is
/// compiled like any model. It must outlive the calls that it writes.
class ScheduledGraph {
 public:
  /// With `fuses`, a stage that was not scheduled is left to fusion and to the automatic schedules.
  ScheduledGraph(te::Schedule schedule, te::Tensors inputs, te::Tensors outputs, bool fuses);
  ScheduledGraph(const ScheduledGraph&) = delete;
  ScheduledGraph& operator=(const ScheduledGraph&) = delete;

  /// `sizes` says what each of the schedule's sizes is for these operands.
  ir::Exprs call(ir::Builder& b, const ir::Exprs& operands, const arith::Substitution& sizes,
                 bool sets_origins) const;
  /// The same, where each size is a whole dimension of an input.
  ir::Exprs call(ir::Builder& b, const ir::Exprs& operands) const;
  /// A function of the inputs. Each size must be a whole dimension of one of them.
  ir::Function function() const;
  /// The loops of each kernel, under the user's names.
  std::string print(const Target& target) const { return print(target, nullptr); }
  /// A text that two graphs share if they differ only in names.
  std::string fingerprint() const;

 private:
  struct Root {
    const te::Stage* stage = nullptr;
    te::Tensors inputs;
    ir::TemporaryOp op;
    std::optional<te::Contraction> contraction;  ///< If set, the library's products take the place of `op`.
  };

  std::string print(const Target& target, const loop::Namer& namer) const;
  bool is_left_to_library(const te::Stage& stage) const;
  void define_opaque(Root& root) const;
  bool define_by_formula(Root& root) const;
  arith::Substitution sizes_in(const ir::Attrs& attrs) const;

  te::Schedule schedule_;
  te::Tensors inputs_, outputs_;
  ir::Dims sizes_;
  std::deque<Root> roots_;
};

}  // namespace ferrule::kernels
