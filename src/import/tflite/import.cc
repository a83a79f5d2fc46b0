#include "import/tflite/import.h"

#include <ranges>
#include <set>

#include "import/inputs.h"
#include "import/tflite/node.h"
#include "support/scope_exit.h"

namespace ferrule::import::tflite {
namespace {

std::string describe(const Operator& op, const Subgraph& graph) {
  std::string_view name = op.outputs.empty() ? "" : graph.tensors[op.outputs[0]].name;
  return fmt::format("the node that gives {} ({})", quote(name.substr(0, 200)), printable(op.name));
}

/// Those that `outputs` depend on, in the file's order. An operator with no outputs is there for its effect.
std::vector<const Operator*> needed_operators(const Subgraph& graph, const Ints& outputs) {
  std::set<int64_t> needed(outputs.begin(), outputs.end());
  std::vector<const Operator*> operators;
  for (const Operator& op : std::views::reverse(graph.operators)) {
    if (!op.outputs.empty() &&
        std::ranges::none_of(op.outputs, [&](int64_t i) { return needed.contains(i); }))
      continue;
    needed.insert(op.inputs.begin(), op.inputs.end());
    operators.push_back(&op);
  }
  std::ranges::reverse(operators);
  return operators;
}

class SubgraphWriter {
 public:
  SubgraphWriter(const Source& source, const Model& model, ir::Builder& builder)
      : source_(source), model_(model), builder_(builder), file_(source.path.empty() ? "" : source.name()) {
    for (const Subgraph& graph : model.subgraphs) budget_ += 1000 * std::ssize(graph.operators);
  }

  Items write(const Subgraph& graph, const Items& inputs, const Ints& outputs) {
    constexpr int most_depth = 64;
    ScopeExit leave([this] { --depth_; });
    if (++depth_ > most_depth)
      throw Error(ErrorKind::Unsupported, "subgraphs are nested more than {} deep", most_depth);
    if (inputs.size() != graph.inputs.size())
      throw Error(ErrorKind::Format, "a subgraph takes {} inputs, but is given {}", graph.inputs.size(),
                  inputs.size());
    std::vector<const Operator*> operators = needed_operators(graph, outputs);
    MissingOperators missing;
    for (const Operator* op : operators) {
      if (!converters().contains(op->name)) missing.add(quote(op->name), describe(*op, graph));
    }
    if (!missing.empty()) throw missing.error();

    Items items(graph.tensors.size());
    for (size_t i = 0; i < inputs.size(); ++i) items[graph.inputs[i]] = inputs[i];
    auto lookup = [&](int64_t i) {
      return i < 0 ? Item() : items[i] ? items[i] : constant(graph.tensors[i]);
    };
    CallSubgraph call = [this](int64_t number, const Items& given) {
      Record::File::require(number >= 0 && number < std::ssize(model_.subgraphs));
      return write(model_.subgraphs[number], given, model_.subgraphs[number].outputs);
    };
    Origin outer = builder_.origin();
    for (const Operator* op : operators) {
      Origin origin(file_, describe(*op, graph));
      try {
        if (--budget_ < 0) throw Error(ErrorKind::Unsupported, "the loops are nested too deeply");
        builder_.set_origin(origin);
        Items results = Node(*op, graph, map(op->inputs, lookup), builder_, call).convert();
        for (size_t i = 0; i < results.size(); ++i) items[op->outputs[i]] = results[i];
      } catch (Error& error) {
        throw error.at(origin);
      }
    }
    builder_.set_origin(outer);
    return map(outputs, lookup);
  }

 private:
  Item constant(const Tensor& tensor) {
    if (tensor.is_variable)
      return Unusable{Error(ErrorKind::Unsupported, "variable {} is not supported here", quote(tensor.name))};
    if (tensor.is_sparse || tensor.has_other_quantization)
      throw Error(ErrorKind::Unsupported, "tensor {} is sparse, or quantised by blocks or in a custom way",
                  quote(tensor.name));
    if (!constants_.contains(&tensor)) constants_[&tensor] = ir::make_constant(read(tensor));
    return Value(builder_, constants_[&tensor]);
  }

  runtime::Tensor read(const Tensor& tensor) const {
    std::optional<int64_t> bytes = runtime::dense_bytes(tensor.dtype(), tensor.shape);
    if (!bytes || (tensor.is_int4() ? ceil_div(*bytes, 2) : *bytes) != std::ssize(tensor.data)) {
      throw Error(ErrorKind::Format, "tensor {} is not computed, and its {} bytes do not fit {}{}",
                  quote(tensor.name), tensor.data.size(), tensor.dtype(), bracketed(tensor.shape));
    }
    if (!tensor.is_int4())
      return runtime::Tensor::view(tensor.dtype(), tensor.shape, tensor.data, source_.content.owner);
    runtime::Tensor levels = runtime::Tensor::empty(DType::I8, tensor.shape);
    for (int64_t i = 0; i < *bytes; ++i)
      write_integer(DType::I8, ((static_cast<uint8_t>(tensor.data[i / 2]) >> i % 2 * 4 & 15) ^ 8) - 8,
                    levels.element(i));
    return levels;
  }

  const Source& source_;
  const Model& model_;
  ir::Builder& builder_;
  std::string file_;
  std::map<const Tensor*, ir::Expr> constants_;
  int64_t budget_ = 0;  ///< Each level of loops multiplies how often an operator is written.
  int depth_ = 0;
};

/// A model that has none gets one that names nothing.
Signature choose_signature(const Model& model, const std::string& name) {
  const std::vector<Signature>& all = model.signatures;
  auto found = std::ranges::find(all, name.empty() ? "serving_default" : name, &Signature::key);
  if (found != all.end()) return *found;
  if (name.empty() && all.size() <= 1) return all.empty() ? Signature() : all[0];
  throw Error(ErrorKind::Value, "the model has no signature {}",
              quote(name.empty() ? "serving_default" : name))
      .hint("choose one with signature= or --signature: " +
            join(all, ", ", [](const Signature& one) { return quote(one.key); }));
}

Imported import_signature(const Source& source, const Model& model, const ImportOptions& options,
                          const ir::Evaluator& evaluate) {
  if (!options.inputs.empty())
    throw Error(ErrorKind::Value, "inputs cannot be chosen for a TensorFlow Lite model");
  Signature signature = choose_signature(model, options.signature);
  const Subgraph& graph = model.subgraphs[signature.subgraph];
  auto name_in = [&](const auto& ports, int64_t number) {
    auto found = std::ranges::find(ports, number, [](const auto& port) { return port.second; });
    return std::string(found != ports.end() ? found->first : graph.tensors[number].name);
  };
  Ints outputs = options.outputs.empty() ? graph.outputs : map(options.outputs, [&](const std::string& name) {
    for (int64_t i : concat(graph.outputs, iota(0, std::ssize(graph.tensors)))) {
      if (name_in(signature.outputs, i) == name || graph.tensors[i].name == name) return i;
    }
    throw Error(ErrorKind::Value, "the model has no tensor named {} to give as an output", quote(name));
  });
  if (outputs.empty()) throw Error(ErrorKind::Format, "the model has no outputs");
  std::vector<std::string> names =
      !options.outputs.empty() ? options.outputs
                               : map(outputs, [&](int64_t i) { return name_in(signature.outputs, i); });

  std::vector<InputSpec> specs = map(graph.inputs, [&](int64_t i) {
    return InputSpec{name_in(signature.inputs, i), graph.tensors[i].dtype(),
                     map(graph.tensors[i].open_shape,
                         [](int64_t size) { return size < 0 ? DimSpec("") : DimSpec(size); })};
  });
  ir::Exprs params = declare_inputs(specs, options.shapes);
  ir::Builder builder(evaluate);
  Items inputs = map(params, [&](const ir::Expr& param) { return Item(Value(builder, param)); });
  Items results = SubgraphWriter(source, model, builder).write(graph, inputs, outputs);
  Imported program{as_module(
      builder.finish(params, map(results, [](const Item& item) { return item.tensor().atom(); }), names))};

  // A caller needs these to quantise an input, or to read an output.
  auto note_scaling = [&](const std::string& name, const Tensor& tensor) {
    if (tensor.scales.size() != 1 || is_float(tensor.dtype())) return;
    program.ports.metadata[name + ".scale"] = fmt::format("{}", double{tensor.scales[0]});
    program.ports.metadata[name + ".zero_point"] = std::to_string(tensor.zeros[0]);
  };
  for (size_t i = 0; i < specs.size(); ++i) note_scaling(specs[i].name, graph.tensors[graph.inputs[i]]);
  for (size_t i = 0; i < names.size(); ++i) note_scaling(names[i], graph.tensors[outputs[i]]);
  return program;
}

}  // namespace

bool is_tflite(std::string_view content) { return content.size() >= 8 && content.substr(4, 4) == "TFL3"; }

Imported import_tflite(const Source& source, const ImportOptions& options,
                       const ir::Evaluator& evaluate) try {
  Record::File file(source.content.view);
  return import_signature(source, decode_model(file), options, evaluate);
} catch (Error& error) {
  throw error.at({source.path.empty() ? "" : source.name(), ""});
}

std::vector<std::string> supported_operators() {
  return map(converters(), [](const auto& entry) { return std::string(entry.first); });
}

}  // namespace ferrule::import::tflite
