#pragma once

#include <deque>
#include <set>

#include "ir/types/checker.h"
#include "passes/known.h"

namespace ferrule::passes {

/// The functions that a normalised module needs: one for each use of a source function that needs other code.
class Specialisations {
 public:
  struct Request {
    std::string name;
    ir::Expr function;
    ir::TypeSubstitution types;
    ir::Exprs weights;  ///< Empty, or for each parameter, null or the constant that takes its place.
  };

  explicit Specialisations(ir::TypeChecker& checker) : checker_(checker) {}

  /// For a function of the module. A name that is new comes with a request to write that function.
  std::string name_for(const Callable& callable, const ir::Exprs& weights = {});
  std::optional<Request> next_request();

  /// The large constants among a call's arguments that the function hands on, as a loop does with its
  /// weights. Inside a copy of the function that is made for them, they can be folded and packed.
  static ir::Exprs weights_among(const Callable& callable, const std::vector<Known>& args);

  /// Whether to inline a call. Each yes uses up some of a budget, since calls that fan out would otherwise
  /// grow without bound.
  bool allows_inlining(const Callable& callable);
  /// A closure that is written out again uses it too. Throws when it is far overdrawn.
  void count_copy(const ir::Expr& function);

 private:
  static constexpr int64_t inlining_budget = 200000;

  ir::TypeChecker& checker_;
  std::deque<Request> waiting_;
  std::map<std::pair<std::string, std::string>, std::string> names_;
  std::set<std::string> taken_ = {"main"};
  std::unordered_set<ir::Expr> written_;
  int64_t copied_ = 0;
};

}  // namespace ferrule::passes
