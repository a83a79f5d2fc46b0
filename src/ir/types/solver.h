#pragma once

#include "ir/types/unifier.h"

namespace ferrule::ir {

/// Holds the relations whose inputs are still unknown.
class Solver {
 public:
  explicit Solver(Unifier& unifier) : unifier_(unifier) {}

  /// The result of a relation with these inputs. It is an unknown if the relation has to wait.
  Type relate(std::string name, Types inputs, std::vector<NamedAttr> attrs, const Origin& origin);
  /// Takes on the constraints of the functions that were instantiated at `use`.
  void collect_obligations(const Origin& use);

  size_t waiting() const { return waiting_.size(); }
  /// Decides what it can of the relations from number `first` on, and gives up the rest.
  Types settle(size_t first);

 private:
  struct Waiting {
    Type relation;
    Origin use;
  };

  /// Nothing if an input is still unknown.
  std::optional<Type> result_of(TypeRelation relation);
  bool decide(const Waiting& waiting);

  Unifier& unifier_;
  std::vector<Waiting> waiting_;
};

}  // namespace ferrule::ir
