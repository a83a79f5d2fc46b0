#include <unordered_set>

#include "passes/passes.h"

namespace ferrule::passes {

void verify(const ir::Function& function, std::string_view pass) {
  std::unordered_set<ir::Expr> defined(function.params.begin(), function.params.end());
  auto require = [&](bool holds, std::string_view fault, const ir::Expr& where) {
    if (!holds) throw Error(ErrorKind::Internal, "after {}, {}", pass, fault).at(where.origin());
  };
  auto require_defined = [&](std::span<const ir::Expr> atoms, const ir::Expr& where) {
    for (const ir::Expr& atom : atoms)
      require(atom.as<ir::Constant>() != nullptr || defined.contains(atom),
              "a value is used before it is defined", where);
  };
  // Equal sizes may have different formulas, so only those that are surely different count.
  auto agree = [](const ir::TensorInfo& a, const ir::TensorInfo& b) {
    return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, [](const ir::Dim& x, const ir::Dim& y) {
             return !is_false(eq(x, y));
           });
  };

  for (const ir::Binding& binding : function.bindings()) {
    const ir::Expr& value = binding.value;
    if (value.as<ir::Require>() != nullptr) continue;
    require_defined(arguments_of(value), value);
    ir::TensorInfo result;
    if (const auto* call = value.as<ir::OpCall>()) {
      require(static_cast<bool>(call->op->infer), "a composite is left", value);
      std::vector<ir::Require> deferred;
      result = apply_rule(*call, deferred);
    } else {
      const auto& group = value.get<ir::Call>().callee.get<ir::Function>();
      verify(group, pass);
      require(std::ranges::equal(arguments_of(value), group.params, agree, ir::info_of, ir::info_of),
              "a kernel's operands do not fit its parameters", value);
      result = info_of(group.results()[0]);
    }
    require(agree(result, info_of(binding.var())), "a value has another type than its operator gives", value);
    require(defined.insert(binding.var()).second, "a variable is defined twice", value);
  }
  require_defined(function.results(), function.body);
}

}  // namespace ferrule::passes
