#include "import/onnx/ports.h"

#include <unordered_set>

#include "arith/rewrite.h"
#include "import/inputs.h"
#include "import/onnx/element_type.h"
#include "import/sizes.h"

namespace ferrule::import::onnx {
namespace {

ElementType input_type(const ValueInfoProto& input) try {
  if (!input.holds_tensors)
    throw Error(ErrorKind::Unsupported, "only tensors and sequences of tensors can be inputs");
  if (input.is_sequence || input.is_optional) return dtype_of(input.element_type);
  return ElementType::numbered(input.element_type);
} catch (const Error& error) {
  throw error.within("input " + quote(input.name));
}

/// What the model says of an output, which need not be anything.
ElementType declared_type(const ValueInfoProto& output) {
  return output.element_type == 0 ? DType::Unknown : ElementType::numbered(output.element_type);
}

std::string convention_of(const ValueInfoProto& port) {
  return std::string(port.is_optional ? "optional" : declared_type(port).encoded_name());
}

Error needs_one_program(const std::string& port) {
  return Error(ErrorKind::Unsupported,
               "{} holds strings or maps, so the model must be one program for all calls", quote(port));
}

/// The variables that `atom` is computed from, which no operator gives.
ir::Exprs roots_of(const ir::Builder& builder, const ir::Expr& atom) {
  ir::Exprs roots;
  std::unordered_set<ir::Expr> seen;
  for (ir::Exprs pending = {atom}; !pending.empty();) {
    ir::Expr next = pending.back();
    pending.pop_back();
    if (builder.is_constant(next) || !seen.insert(next).second) continue;
    if (const ir::OpCall* call = builder.definition(next)) {
      pending = concat(std::move(pending), call->args);
    } else {
      roots.push_back(next);
    }
  }
  return roots;
}

bool may_be_structural(const ir::TensorInfo& input) {
  std::optional<int64_t> count = as_int(input.count());
  return count ? *count <= most_structural_elements : input.rank() == 1 && !is_float(input.dtype);
}

}  // namespace

Ports::Ports(ir::Builder& builder, std::vector<ValueInfoProto> inputs, std::vector<ValueInfoProto> outputs,
             const ImportOptions& options)
    : builder_(builder), inputs_(std::move(inputs)), outputs_(std::move(outputs)), options_(options) {
  std::vector<InputSpec> specs;
  for (int64_t i = 0; i < std::ssize(inputs_); ++i) {
    ValueInfoProto& input = inputs_[i];
    InputSpec& spec =
        specs.emplace_back(InputSpec{std::string(input.name), input_type(input).storage(), input.shape});
    if (options.shapes.contains(spec.name)) input.is_optional = false;
    if (const Sample* sample = sample_of(i); sample != nullptr && sample->rank && !spec.shape)
      spec.shape.emplace(*sample->rank, "");
    if (is_absent(i)) spec.shape.reset();
    spec.may_lack_rank = true;
  }
  params_ = declare_inputs(specs, options.shapes);
  for (size_t i = 0; i < params_.size(); ++i) {
    shapes_.push_back(params_[i].get<ir::Var>().type.get<ir::TensorType>().dims);
    // Nothing reads an absent input, and an array's type asks nothing of it.
    if (!inputs_[i].is_sequence && !is_absent(static_cast<int64_t>(i))) continue;
    // The items of a sequence need not share a size that has a name.
    if (std::optional<Dims>& shape = shapes_.back())
      shape = map(*shape, [](const Dim& size) { return is_const(size) ? size : ir::any_size(); });
    ir::Type item = shapes_.back() ? ir::TensorInfo{specs[i].dtype, shapes_.back().value_or(Dims())}.type()
                                   : ir::Type::make(ir::TensorType{specs[i].dtype});
    params_[i] = ir::Expr::make(ir::Var{specs[i].name, ir::Type::make(ir::ArrayType{item})});
  }
  for (const ValueInfoProto& port : concat(outputs_, inputs_)) {
    if (std::string convention = convention_of(port); !convention.empty())
      notes_.conventions[std::string(port.name)] = convention;
  }
}

const Sample* Ports::sample_of(int64_t input) const {
  auto found = options_.specialisation.inputs.find(input);
  return found != options_.specialisation.inputs.end() ? &found->second : nullptr;
}

bool Ports::is_absent(int64_t input) const {
  return inputs_[input].is_optional && sample_of(input) != nullptr && sample_of(input)->is_absent;
}

Items Ports::inputs() const {
  return map(iota(0, std::ssize(inputs_)), [this](int64_t i) { return input(i); });
}

Item Ports::input(int64_t i) const {
  const ValueInfoProto& port = inputs_[i];
  const Sample* sample = sample_of(i);
  if (sample == nullptr && (port.is_optional || !shapes_[i])) {
    throw InputDependence{
        InputDependence::About::Rank,
        i,
        {},
        port.is_optional ? fmt::format("input {} is optional", quote(port.name))
                         : fmt::format("the model does not say how many axes input {} has", quote(port.name)),
        "give its shape, with shapes= or --shape"};
  }
  if (is_absent(i)) return Absent{};
  ElementType type = input_type(port);
  if (!port.is_sequence) {
    bool is_given = sample != nullptr && sample->contents;
    return type.hold({builder_, is_given ? ir::make_constant(*sample->contents) : params_[i]});
  }
  ListType list{.dtype = type.storage(), .length = ir::any_size()};
  if (const std::optional<Dims>& shape = shapes_[i]) {
    list.admit(*shape);
  } else if (sample != nullptr && sample->is_empty_list) {
    list.length = 0;
  } else {
    list.is_ragged = true;
  }
  return List(builder_, list, params_[i]);
}

Dims Ports::elements_of(const Value& x, const std::string& reason) const {
  if (std::optional<Dims> elements = all_elements(x)) return *elements;
  ir::Exprs roots = roots_of(builder_, x.atom());
  auto is_small_input = [this](const ir::Expr& root) {
    return contains(params_, root) && may_be_structural(info_of(root));
  };
  if (roots.empty() || !std::ranges::all_of(roots, is_small_input)) {
    throw Error(ErrorKind::Unsupported, "{} must be known while compiling, but depends on data", reason)
        .hint("it may come from constants, from shapes, and from inputs of a few elements");
  }
  int64_t i = std::ranges::find(params_, roots[0]) - params_.begin();
  throw InputDependence{InputDependence::About::Contents,
                        i,
                        {},
                        fmt::format("input {} decides {}", quote(inputs_[i].name), reason),
                        "fix that input, by giving it an initializer"};
}

std::optional<int64_t> Ports::value_of(const Dim& formula, const std::string& reason) {
  if (is_const(formula)) return formula->value;
  Dims symbols;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!inputs_[i].is_sequence) symbols = concat(std::move(symbols), shapes_[i].value_or(Dims()));
  }
  if (!std::ranges::all_of(find_all(formula, arith::Op::Var),
                           [&](const Dim& v) { return contains(symbols, v); }))
    return std::nullopt;
  size_t number = std::ranges::find(settled_, formula) - settled_.begin();
  if (number == options_.specialisation.sizes.size()) {
    throw InputDependence{InputDependence::About::Size, -1, formula,
                          fmt::format("{} decides {}", formula, reason),
                          "fix the input shapes, with shapes= or --shape"};
  }
  if (number == settled_.size()) settled_.push_back(formula);
  return options_.specialisation.sizes[number];
}

ir::Expr Ports::result_atom(const ValueInfoProto& output, const Item& result) {
  if (!output.is_optional && result.as<Absent>() == nullptr) {
    if (const auto* maps = result.as<Maps>()) {
      notes_.conventions[std::string(output.name)] = "maps " + maps->keys;
      return maps->rows.atom();
    }
    if (const auto* list = result.as<List>()) return list->as_array();
    std::string_view declared = declared_type(output).encoded_name();
    if (output.element_type == 0 && ElementType::of(result) == ElementType::strings())
      declared = notes_.conventions[std::string(output.name)] = "string";
    if (declared.empty()) return decoded(result).atom();
    if (declared == ElementType::of(result).encoded_name()) return stored(result).atom();
    throw Error(ErrorKind::Type, "output {} is declared as {}, but has another type", quote(output.name),
                declared);
  }
  notes_.conventions[std::string(output.name)] = "optional";
  if (result.as<Absent>() != nullptr) return List(builder_, {.dtype = DType::F32, .length = 0}).as_array();
  return builder_.bind(ir::Array{{result_atom({output.name}, result)}});
}

Imported Ports::finish(const Items& results) {
  ir::Exprs atoms =
      map(iota(0, std::ssize(results)), [&](int64_t i) { return result_atom(outputs_[i], results[i]); });
  const Specialisation& known = options_.specialisation;
  for (auto& [port, convention] : notes_.conventions) {
    if (convention == "string") convention = "strings " + as_json(vocabulary_.words());
    // The caller has seen the ports of an import that did not get this far.
    if (convention.ends_with(']') && !(known.inputs.empty() && known.sizes.empty()))
      throw needs_one_program(port);
  }
  return program(builder_.finish(params_, atoms, {}));
}

Imported Ports::needing(InputDependence dependence) {
  for (const auto& [port, convention] : notes_.conventions) {
    if (convention == "string") throw needs_one_program(port).note(dependence.reason).hint(dependence.remedy);
  }
  ir::Types results = map(outputs_, [](const ValueInfoProto& output) {
    DType dtype = declared_type(output).storage();
    return output.is_sequence || output.is_optional ? List::array_type(dtype)
                                                    : ir::Type::make(ir::TensorType{dtype});
  });
  Imported unsettled =
      program({.params = params_,
               .result_type = results.size() == 1 ? results[0] : ir::Type::make(ir::TupleType{results})});
  unsettled.dependence = std::move(dependence);
  return unsettled;
}

Imported Ports::program(ir::Function main) const {
  main.result_names = map(outputs_, [](const ValueInfoProto& output) { return std::string(output.name); });
  return {.module = {{{"main", ir::Expr::make(std::move(main))}}}, .ports = notes_};
}

}  // namespace ferrule::import::onnx
