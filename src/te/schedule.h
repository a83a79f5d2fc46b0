#pragma once

#include "te/stage.h"

namespace ferrule::te {

/// A stage for each operation that the outputs need. It changes no result, beyond the order of a reduction.
/// Each stage at the root becomes one kernel, with those that are attached to it or inlined.
class Schedule {
 public:
  explicit Schedule(Tensors outputs);

  /// Where an attached stage lies: inside the first `depth` loops of `stage`.
  struct Host {
    const Stage* stage;
    size_t depth;
  };

  const Tensors& outputs() const { return outputs_; }
  /// Producers come before their consumers.
  const std::vector<Stage>& stages() const { return stages_; }
  /// Null for a placeholder.
  const Stage* find(const Operation& op) const;
  /// Valid until a stage is added.
  Stage& operator[](const Tensor& tensor);

  void compute_root(const Tensor& tensor);
  void compute_inline(const Tensor& tensor);
  void compute_at(const Tensor& tensor, const Tensor& consumer, const Expr& leaf);
  /// The consumer takes over the producer's loops down to `leaf`, and in each iteration uses the elements
  /// that have just been computed.
  void reverse_compute_at(const Tensor& consumer, const Tensor& producer, const Expr& leaf);
  /// The consumer takes over all the loops of its producer, which is inlined and returned.
  Tensor reverse_compute_inline(const Tensor& consumer);
  /// Sets the totals of a reduction to their first values in a pass of their own, just outside `leaf`.
  void decompose_reduction(const Tensor& tensor, const Expr& leaf);

  /// `scope` is `local`, `shared` or `global`. It matters only to an attached stage on a GPU.
  void set_scope(const Tensor& tensor, const std::string& scope);
  /// Adds a copy of `tensor`, which `readers` then read in its place.
  Tensor cache_read(const Tensor& tensor, const std::string& scope, const Tensors& readers);
  /// Adds a stage that does the work of `tensor`'s, which then only copies. With `takes_loops`, the schedule
  /// so far goes along with the work.
  Tensors cache_write(const Tensor& tensor, const std::string& scope, bool takes_loops = false);
  /// Adds a stage of partial results, one for each value of `leaf`, which becomes its axis number
  /// `new_axis`. The original stage then only merges those.
  Tensors rfactor(const Tensor& tensor, const Expr& leaf, int64_t new_axis);

  /// The stage's formula, with the inlined stages put in.
  Formula resolved(const Stage& stage) const;
  /// What it reads then.
  Tensors inputs_of(const Stage& stage) const;
  /// The stages that read it then.
  std::vector<const Stage*> readers_of(const Stage& stage) const;
  /// That is its parent, unless the parent has lent the loops in question.
  Host host_of(const Stage& stage) const;

 private:
  bool depends_on(const Stage& consumer, const Operation& producer) const;
  void require_movable(const Stage& stage, std::string_view action) const;
  void lend_loops(Stage& producer, size_t count, Stage& consumer);
  void reattach(const Operation& from, const Operation& to);
  Tensors insert_before(const Operation& consumer, const std::string& name, Formula formula);

  Tensors outputs_;
  std::vector<Stage> stages_;
};

}  // namespace ferrule::te
