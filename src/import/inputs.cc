#include "import/inputs.h"

#include "ir/op.h"

namespace ferrule::import {
namespace {

/// What the overrides say about the model's own named dimensions.
std::map<std::string, DimSpec> implied_by(const std::vector<InputSpec>& inputs, const ShapeSpecs& overrides) {
  std::map<std::string, DimSpec> implied;
  for (const auto& [name, shape] : overrides) {
    auto input = std::ranges::find(inputs, name, &InputSpec::name);
    if (input == inputs.end()) {
      throw Error(ErrorKind::Value, "a shape was given for {}, but the model has no such input", quote(name))
          .note("its inputs are " +
                join(inputs, ", ", [](const InputSpec& other) { return quote(other.name); }));
    }
    if (!input->shape) continue;
    const std::vector<DimSpec>& declared = input->shape.value();
    if (declared.size() != shape.size()) {
      throw Error(ErrorKind::Value, "input {} has {} axes, but the shape given for it has {}", quote(name),
                  declared.size(), shape.size());
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const auto* own = std::get_if<std::string>(&declared[axis]);
      if (own != nullptr && !own->empty() && shape[axis] != DimSpec("")) implied.emplace(*own, shape[axis]);
    }
  }
  return implied;
}

}  // namespace

ir::Exprs declare_inputs(const std::vector<InputSpec>& inputs, const ShapeSpecs& overrides) {
  std::map<std::string, DimSpec> implied = implied_by(inputs, overrides);
  std::map<std::string, ir::Dim> symbols;
  return map(inputs, [&](const InputSpec& input) {
    auto given = overrides.find(input.name);
    if (given == overrides.end() && !input.shape) {
      if (input.may_lack_rank)
        return ir::Expr::make(ir::Var{input.name, ir::Type::make(ir::TensorType{input.dtype})});
      throw Error(ErrorKind::Value, "the model does not say how many axes input {} has", quote(input.name))
          .hint("give its shape, with shapes= or --shape");
    }
    ir::Dims shape;
    for (DimSpec spec : given != overrides.end() ? given->second : input.shape.value()) {
      const auto* name = std::get_if<std::string>(&spec);
      if (name != nullptr && given == overrides.end() && implied.contains(*name))
        spec = DimSpec(implied[*name]);
      if (const auto* size = std::get_if<int64_t>(&spec)) {
        if (*size < 0 || !is_index(ir::Dim(*size)))
          throw Error(ErrorKind::Value, "input {} cannot have a dimension of {}", quote(input.name), *size);
        shape.emplace_back(*size);
      } else if (const auto& symbol = std::get<std::string>(spec); symbol.empty()) {
        shape.push_back(arith::size_var(fmt::format("{}.{}", input.name, shape.size())));
      } else {
        shape.push_back(symbols.try_emplace(symbol, arith::size_var(symbol)).first->second);
      }
    }
    if (std::ssize(shape) > ir::max_rank)
      throw Error(ErrorKind::Value, "input {} has {} axes, and the limit is {}", quote(input.name),
                  shape.size(), ir::max_rank);
    return ir::make_var(input.name, {input.dtype, shape});
  });
}

Imported with_params(Imported program, const ir::Exprs& params) {
  ir::Function function = program.module.function(program.entry);
  ir::Let start{{}, function.body};
  for (size_t i = 0; i < params.size(); ++i) {
    if (params[i] != function.params[i]) start.bindings.push_back({function.params[i], params[i]});
  }
  function.params = params;
  function.type_params.clear();
  function.body = ir::Expr::make(std::move(start));
  ir::Expr node = ir::Expr::make(std::move(function), program.module.functions[program.entry].origin());
  while (!program.module.functions.try_emplace(program.entry, node).second) program.entry += "_";
  return program;
}

}  // namespace ferrule::import
