#include "emit/interface.h"

#include <unordered_map>
#include <unordered_set>

#include "arith/print.h"
#include "ir/text.h"

namespace ferrule::emit {
namespace {

ir::FuncType type_of_normalised(const ir::Function& function) {
  ir::FuncType type{{},
                    map(function.params, [](const ir::Expr& param) { return param.get<ir::Var>().type; }),
                    function.result_type};
  if (type.result) return type;
  ir::Types results = map(function.results(), [](const ir::Expr& result) { return info_of(result).type(); });
  type.result = function.returns_tuple() ? ir::Type::make(ir::TupleType{results}) : results[0];
  return type;
}

/// A long formula is named after the first output and axis that have it.
ir::Type with_short_sizes(const std::string& output, const ir::Type& type,
                          std::unordered_map<ir::Dim, ir::Dim>& names) {
  constexpr size_t longest_formula = 32;
  const auto* tensor = type.as<ir::TensorType>();
  if (tensor == nullptr || !tensor->dims) return type;
  ir::Dims sizes = *tensor->dims;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis]->op == arith::Op::Var || to_string(sizes[axis]).size() <= longest_formula) continue;
    sizes[axis] =
        names.try_emplace(sizes[axis], arith::size_var(fmt::format("{}.{}", output, axis))).first->second;
  }
  return ir::TensorInfo{tensor->dtype, sizes}.type();
}

}  // namespace

runtime::Port make_port(std::string name, const ir::Type& type, ir::Dims& symbols) {
  const auto* tensor = type.as<ir::TensorType>();
  const auto* shape = type.as<ir::ShapeType>();
  runtime::Port port{std::move(name)};
  if (tensor == nullptr && (shape == nullptr || shape->rank < 0)) {
    port.type = to_string(type);
    const auto* array = type.as<ir::ArrayType>();
    if (const auto* element = array != nullptr ? array->element.as<ir::TensorType>() : nullptr) {
      port.kind = runtime::PortKind::ArrayOfTensors;
      port.dtype = element->dtype;
    }
    return port;
  }
  auto [dims, rank] = tensor != nullptr ? ir::ShapeType{tensor->dims, tensor->rank} : *shape;
  port.kind = shape != nullptr ? runtime::PortKind::Shape
              : rank >= 0      ? runtime::PortKind::Tensor
                               : runtime::PortKind::UnrankedTensor;
  port.dtype = tensor != nullptr ? tensor->dtype : DType::I64;
  port.shape =
      map(dims.value_or(ir::Dims(std::max<int64_t>(rank, 0), ir::any_size())), [&](const ir::Dim& dim) {
        if (is_const(dim)) return runtime::Dim{dim->value};
        runtime::Dim open{.text = to_string(dim)};
        if (dim->op != arith::Op::Var || dim == ir::any_size()) return open;
        open.symbol = static_cast<int32_t>(std::ranges::find(symbols, dim) - symbols.begin());
        if (open.symbol == std::ssize(symbols)) symbols.push_back(dim);
        return open;
      });
  port.type = (shape != nullptr               ? "shape"
               : port.dtype == DType::Unknown ? "tensor"
                                              : to_string(port.dtype)) +
              (rank >= 0 ? bracketed(port.shape) : "[...]");
  return port;
}

Interface::Interface(const ir::Function& function) : Interface(function, type_of_normalised(function)) {}

Interface::Interface(const ir::Function& function, const ir::FuncType& type) {
  std::unordered_set<std::string> names;
  for (size_t i = 0; i < function.params.size(); ++i) {
    std::string name = function.params[i].get<ir::Var>().name;
    if (name.empty()) name = fmt::format("input{}", i);
    if (!names.insert(name).second) throw Error(ErrorKind::Value, "two inputs are named {}", quote(name));
    signature.inputs.push_back(make_port(name, type.params[i], symbols));
    while (signature.symbols.size() < symbols.size())
      signature.symbols.push_back({symbols[signature.symbols.size()]->name, name});
  }
  const auto* tuple = type.result.as<ir::TupleType>();
  signature.returns_tuple = tuple != nullptr;
  ir::Types results = tuple != nullptr ? tuple->items : ir::Types{type.result};
  if (function.result_names.size() > results.size()) {
    throw Error(ErrorKind::Value, "the function has {} results, but {} names for them", results.size(),
                function.result_names.size());
  }
  std::unordered_map<ir::Dim, ir::Dim> short_sizes;
  for (size_t i = 0; i < results.size(); ++i) {
    bool is_named = i < function.result_names.size() && !function.result_names[i].empty();
    std::string name = is_named ? function.result_names[i] : fmt::format("output{}", i);
    ir::Dims unchecked;
    signature.outputs.push_back(make_port(name, with_short_sizes(name, results[i], short_sizes), unchecked));
  }
}

runtime::SizeName Interface::name_of(const ir::Dim& size) const {
  auto found = std::ranges::find(symbols, size);
  return found != symbols.end() ? signature.symbols[found - symbols.begin()] : runtime::SizeName{size->name};
}

void annotate(runtime::Signature& signature, const import::PortNotes& notes) {
  for (std::vector<runtime::Port>* ports : {&signature.inputs, &signature.outputs}) {
    for (runtime::Port& port : *ports) {
      if (auto note = notes.conventions.find(port.name); note != notes.conventions.end())
        port.convention = note->second;
    }
  }
  for (const auto& [key, value] : notes.metadata) signature.metadata.push_back({key, value});
  for (int64_t i : notes.optional_inputs) {
    runtime::Port& port = signature.inputs[i];
    port.presence = port.shape[0].symbol;
    port.shape.erase(port.shape.begin());
    port.type = to_string(port.dtype) + bracketed(port.shape);
  }
}

std::vector<std::string> size_conditions(const runtime::Program& program) {
  std::vector<std::string> conditions;
  for (const runtime::Region& region : program.regions) {
    for (const runtime::Guard& guard : region.guards) {
      std::string first_line = guard.message.substr(0, guard.message.find('\n'));
      if (first_line.starts_with(condition_prefix))
        conditions.push_back(first_line.substr(condition_prefix.size()));
    }
  }
  return conditions;
}

std::vector<runtime::Constructor> list_constructors(const ir::Module& module) {
  std::vector<runtime::Constructor> list;
  for (const auto& [name, type] : module.types) {
    for (const ir::Constructor& constructor : type.get<ir::TypeDef>().constructors)
      list.push_back({constructor.name, name, static_cast<int32_t>(constructor.params.size())});
  }
  return list;
}

int32_t constructor_number(const std::vector<runtime::Constructor>& list, const std::string& name) {
  return static_cast<int32_t>(std::ranges::find(list, name, &runtime::Constructor::name) - list.begin());
}

}  // namespace ferrule::emit
