#include "import/tensorflow/import.h"

#include "import/protobuf.h"
#include "import/tensorflow/formats.h"
#include "import/tensorflow/ports.h"
#include "import/tensorflow/translate.h"
#include "import/tensorflow/weights.h"
#include "ir/walk.h"

namespace ferrule::import::tensorflow {
namespace {

/// Of several graphs in a SavedModel, the one for serving on any device.
MetaGraphDef open_meta_graph(const Source& source, Format format) {
  std::string_view content = source.content.view;
  if (format != Format::SavedModel)
    return format == Format::GraphDef ? MetaGraphDef{{}, content} : decode_meta_graph(content);
  std::vector<MetaGraphDef> graphs = map(find_all_bytes(content, 2), decode_meta_graph);
  return std::ranges::min(graphs, {}, [](const MetaGraphDef& graph) {
    return std::pair(!contains(graph.tags, "serve"), graph.tags.size());
  });
}

std::optional<SignatureDef> choose_signature(const MetaGraphDef& meta, const ImportOptions& options) {
  const auto& all = meta.signatures;
  std::string_view name = !options.signature.empty() ? options.signature
                          : all.size() == 1          ? all.begin()->first
                                                     : std::string_view("serving_default");
  if (auto found = all.find(name); found != all.end()) return found->second;
  if (options.signature.empty() && (all.empty() || !options.outputs.empty())) return std::nullopt;
  throw Error(ErrorKind::Value, "the model has no signature {}", quote(name))
      .hint(all.empty() ? "only a SavedModel has signatures"
                        : "choose one with signature= or --signature: " +
                              join(all, ", ", [](const auto& entry) { return quote(entry.first); }));
}

Edges edges_of(const Ports& ports) {
  return map(ports, [](const Port& port) { return port.edge; });
}

bool has_default(const Port& port) { return port.edge.from->op() == "PlaceholderWithDefault"; }

using Vertices = std::vector<Vertex*>;

/// The vertices that pass, by halving. `all_pass` is costly, and few fail.
Vertices those_that(const std::function<bool(const Vertices&)>& all_pass, const Vertices& vertices) {
  if (all_pass(vertices)) return vertices;
  int64_t count = std::ssize(vertices);
  if (count == 1) return {};
  return concat(those_that(all_pass, sublist(vertices, 0, count / 2)),
                those_that(all_pass, sublist(vertices, count / 2, count)));
}

bool reads(const ir::Function& function, const ir::Expr& var) {
  bool is_found = false;
  walk(function.body, [&](const ir::Ref& node) { return !(is_found = is_found || node == var); });
  return is_found;
}

/// What to compile.
struct Request {
  Ports inputs;  ///< Besides any placeholders that turn out to be needed.
  Ports outputs;
  bool keeps_unused = false;     ///< Whether an input stays even if no output needs it.
  bool finds_defaults = false;   ///< Whether each placeholder with a default is an input, named or not.
  bool allows_omitting = false;  ///< Whether an input that has a default may be left out.
  bool only_tensors = false;     ///< Whether to drop the outputs that are something else.
};

class Importer {
 public:
  Importer(const Source& source, const MetaGraphDef& meta, Format format, const ImportOptions& options,
           const ir::Evaluator& evaluate)
      : options_(options),
        evaluate_(evaluate),
        file_(source.path.empty() ? "" : source.name()),
        graph_(decode_graph(meta.graph)),
        weights_(source.content.owner, {graph_, meta.restore_op, checkpoint_prefix(source, format)}),
        signature_(choose_signature(meta, options)) {
    if (!source.traced) return;
    signature_ = {source.traced->inputs, source.traced->outputs};
    for (const auto& [name, value] : source.traced->captures)
      captures_[find_tensor(graph_, name, {})] = ir::make_constant(value);
    for (const Vertex& vertex : graph_.vertices()) capture_table(vertex, *source.traced);
  }

  Imported import() {
    Request request = read_options();
    try {
      return compile(request);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Unsupported || !has_defaults_) throw;
      // A default may switch off what cannot be compiled, or give an axis. Then it is taken as it is.
      request.finds_defaults = request.allows_omitting = false;
      return compile(request);
    }
  }

 private:
  /// Only a look-up shows what a captured table holds.
  void capture_table(const Vertex& vertex, const TracedFunction& traced) {
    Edge table = vertex.op() == "LookupTableFindV2" ? resource_of(vertex) : Edge();
    if (table.from == nullptr || table.from->op() != "Placeholder" || tables_.contains(table)) return;
    auto type = [&](const char* name) { return vertex.def->attr(name, AttrValue::Type).value().integers[0]; };
    if (type("Tin") == string_type || type("Tout") == string_type) return;
    auto [keys, values] = traced.read_table(table.from->name, dtype_of(type("Tin")), dtype_of(type("Tout")));
    tables_[table] = {ir::make_constant(keys), ir::make_constant(values)};
  }

  // ---- What the user asks for ----

  Ports ports_of(const NamedTensors& tensors) {
    return map(tensors, [this](const auto& entry) {
      if (!entry.second.empty()) return Port{entry.first, find_tensor(graph_, entry.second, {})};
      throw Error(ErrorKind::Unsupported, "{} is a sparse or ragged tensor, which is not supported",
                  quote(entry.first));
    });
  }

  Request read_options() {
    Ports own_inputs = signature_ ? ports_of(signature_->inputs) : Ports();
    Ports own_outputs = signature_ ? ports_of(signature_->outputs) : loose_ends(graph_);
    auto find = [&](const std::string& name, const Ports& own) {
      auto found = std::ranges::find(own, name, &Port::name);
      return Port{name, found != own.end() ? found->edge : find_tensor(graph_, name, edges_of(own_outputs))};
    };
    Request request{{},
                    own_outputs,
                    options_.outputs.empty() && options_.inputs.empty(),
                    !signature_ && options_.inputs.empty(),
                    true,
                    !signature_ && options_.outputs.empty()};
    if (!options_.outputs.empty())
      request.outputs =
          map(options_.outputs, [&](const std::string& name) { return find(name, own_outputs); });
    if (request.outputs.empty())
      throw Error(ErrorKind::Value, "the graph has no outputs")
          .hint("name them with outputs= or --output-name");

    auto add = [&](const Port& port) {
      if (!contains(edges_of(request.inputs), port.edge)) request.inputs.push_back(port);
    };
    for (const std::string& name : options_.inputs) add(find(name, own_inputs));
    named_ = edges_of(request.inputs);
    std::ranges::for_each(own_inputs, add);
    for (const auto& [name, shape] : options_.shapes) {
      Port port = find(name, own_inputs);
      shapes_[port.edge] = shape;
      if (port.edge.from->op() == "Placeholder") continue;
      request.keeps_unused = request.keeps_unused && has_default(port);
      add({has_default(port) ? port.edge.from->name : name, port.edge});
    }
    return request;
  }

  // ---- What that needs ----

  Selection select(const Request& request) const {
    std::set<Edge> given;
    for (const Port& port : request.inputs) {
      // A placeholder needs nothing anyway.
      if (port.edge.from->op() != "Placeholder" && !(request.allows_omitting && has_default(port)))
        given.insert(port.edge);
    }
    for (const auto& [edge, value] : captures_) given.insert(edge);
    for (const auto& [edge, table] : tables_) given.insert(edge);
    Edges outputs = edges_of(request.outputs);
    Selection plain = prune(outputs, given);
    // A write that no output can see, such as to the seed of a dropout that is off, is no reason to refuse a
    // model.
    Vertices writes, checks;
    for (size_t known = SIZE_MAX; std::exchange(known, writes.size()) != writes.size();) {
      writes = plain.reached();
      std::erase_if(writes, [&](Vertex* vertex) {
        return effect_of(vertex->op()) != Effect::Write || !plain.needs(resource_of(*vertex));
      });
      if (!writes.empty()) plain = prune(outputs, given, writes);
    }
    std::ranges::copy_if(plain.reached(), std::back_inserter(checks),
                         [](Vertex* vertex) { return effect_of(vertex->op()) == Effect::Check; });
    if (checks.empty()) return plain;

    // Where the user has cut the graph, a check that would bring back a part that was cut off goes with it.
    auto strangers = [&](const Selection& selection) {
      return std::ranges::count_if(selection.running(), [&](Vertex* vertex) {
        return lacks_converter(*vertex) || vertex->op() == "Placeholder";
      });
    };
    auto stay_inside = [&](const Vertices& some) {
      return strangers(prune(outputs, given, concat(writes, some))) == strangers(plain);
    };
    return prune(outputs, given,
                 concat(writes, request.keeps_unused ? checks : those_that(stay_inside, checks)));
  }

  /// Those that may be left out come last.
  Ports inputs_for(const Request& request, const Selection& selection) {
    Ports inputs = request.inputs;
    std::set<Edge> listed;
    for (const Port& port : inputs) listed.insert(port.edge);
    for (const NodeDef& def : graph_.definition().nodes) {
      Port port{std::string(def.name), {graph_.top_level(def.name)}};
      if (listed.contains(port.edge) || captures_.contains(port.edge) || tables_.contains(port.edge) ||
          port.edge.from->scope->depth > 0)
        continue;
      // Keras switches between training and inference with a default, which would put a branch in every
      // layer.
      bool is_offered =
          request.finds_defaults && has_default(port) && !def.name.ends_with("keras_learning_phase");
      bool is_argument = !signature_ && def.attr("_user_specified_name", AttrValue::String);
      if ((def.op == "Placeholder" || is_offered) && (selection.needs(port.edge) || is_argument))
        inputs.push_back(port);
    }
    std::erase_if(inputs, [&](const Port& port) {
      if (!selection.needs(port.edge) && !request.keeps_unused && !contains(named_, port.edge)) return true;
      // What cannot be an input fails only where it is used.
      return port.edge.from->op() == "Placeholder" && !can_be_fed(port, selection.needs(port.edge));
    });
    if (request.allows_omitting) std::ranges::stable_partition(inputs, std::not_fn(has_default));
    return inputs;
  }

  bool can_be_fed(const Port& placeholder, bool is_needed) {
    try {
      return stated_type(graph_, placeholder).shape || is_needed || shapes_.contains(placeholder.edge);
    } catch (const Error&) {
      return false;
    }
  }

  InputSpec type_of(const Port& port) {
    InputSpec spec = stated_type(graph_, port);
    if (port.edge.from->op() == "Placeholder") {
      // Old graphs write an unknown shape as that of a scalar.
      if (graph_.definition().producer < 22 && shapes_.contains(port.edge) && spec.shape &&
          spec.shape->empty())
        spec.shape.reset();
    } else if (std::optional<ir::TensorInfo> computed =
                   has_default(port) && spec.shape ? std::nullopt : probe(port)) {
      spec.dtype = computed->dtype;
      spec.shape = map(computed->shape, [&](const Dim& size) {
        return is_const(size) && !has_default(port) ? DimSpec(size->value) : DimSpec("");
      });
    }
    if (spec.dtype == DType::Unknown)
      throw Error(ErrorKind::Unsupported, "the graph does not show its dtype");
    return spec;
  }

  /// The type of an inner tensor, if what leads to it can be imported.
  std::optional<ir::TensorInfo> probe(const Port& port) try {
    return info_of(compile({.outputs = {port}}).module.main().results()[0]);
  } catch (const Error&) {
    return std::nullopt;
  }

  // ---- Writing it ----

  ir::Exprs declare(const Ports& inputs) {
    ShapeSpecs shapes;
    std::vector<InputSpec> specs = map(inputs, [&](const Port& port) {
      if (shapes_.contains(port.edge)) shapes[port.name] = shapes_[port.edge];
      try {
        return type_of(port);
      } catch (Error& error) {
        throw error.at({file_, "input " + quote(port.name)});
      }
    });
    return declare_inputs(specs, shapes);
  }

  Imported compile(const Request& request) {
    Selection selection = select(request);
    Ports inputs = inputs_for(request, selection);
    has_defaults_ = has_defaults_ || std::ranges::any_of(inputs, has_default);
    // What lies in a branch may turn out never to be needed.
    for (const Vertex* vertex : selection.running()) {
      if (vertex->scope->depth == 0 && lacks_converter(*vertex)) throw find_missing(selection).value();
    }

    ir::Builder builder(evaluate_);
    Imported program;
    Feeds feeds;
    for (const auto& [edge, value] : captures_) feeds.given[edge] = Value(builder, value);
    for (const auto& [edge, table] : tables_)
      feeds.given[edge] = Table{{builder, table.first}, {builder, table.second}};
    ir::Exprs params = declare(inputs);
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      const auto& [name, edge] = inputs[i];
      if (!request.allows_omitting || !has_default(inputs[i])) {
        feeds.given[edge] = Value(builder, params[i]);
        continue;
      }
      ir::TensorInfo info = info_of(params[i]);
      params[i] = ir::make_var(name, {info.dtype, concat({arith::size_var(name + ".given")}, info.shape)});
      feeds.overrides[edge] = Value(builder, params[i]);
      program.ports.optional_inputs.push_back(i);
    }

    ReadWeight weight = [&](const NodeDef& def) { return weights_.read(def, builder); };
    auto [items, states] = translate(selection, edges_of(request.outputs), feeds, builder, weight, file_);
    bool has_tensors =
        std::ranges::any_of(items, [](const Item& item) { return item.as<Value>() != nullptr; });
    ir::Exprs results;
    std::vector<std::string> names;
    for (size_t i = 0; i < items.size(); ++i) {
      if (request.only_tensors && has_tensors && items[i].as<List>() != nullptr) continue;
      try {
        names.push_back(request.outputs[i].name);
        results.push_back(items[i].tensor().atom());
      } catch (const Error& error) {
        throw error.within("output " + quote(names.back()));
      }
    }
    // A variable is state only if what it held before the run matters.
    for (auto state = states.begin(); state != states.end();) {
      if (!reads(builder.finish(params, results, names), state->param)) {
        ++state;
        continue;
      }
      program.ports.optional_inputs.push_back(std::ssize(params));
      params.push_back(state->param);
      results.push_back(state->last.atom());
      names.push_back(state->name);
      states.erase(state);
      state = states.begin();
    }
    program.module = as_module(builder.finish(params, results, names));
    return program;
  }

  const ImportOptions& options_;
  const ir::Evaluator& evaluate_;
  std::string file_;
  Graph graph_;
  Weights weights_;
  std::optional<SignatureDef> signature_;
  std::map<Edge, ir::Expr> captures_;
  std::map<Edge, std::pair<ir::Expr, ir::Expr>> tables_;
  std::map<Edge, std::vector<DimSpec>> shapes_;
  Edges named_;  ///< The inputs that the user has listed.
  bool has_defaults_ = false;
};

}  // namespace

Imported import_tensorflow(const Source& source, const ImportOptions& options,
                           const ir::Evaluator& evaluate) {
  auto malformed = [&](std::string_view how) {
    return Error(ErrorKind::Format, "{} is truncated, damaged or not a TensorFlow model: {}", source.name(),
                 how);
  };
  try {
    Format format = format_of(source).value();
    MetaGraphDef meta = open_meta_graph(source, format);
    if (!find_bytes(meta.graph, 1)) throw malformed("it holds no graph");
    try {
      return Importer(source, meta, format, options, evaluate).import();
    } catch (Error& error) {
      throw error.at({source.path.empty() ? "" : source.name(), ""});
    }
  } catch (const protozero::end_of_buffer_exception&) {
    throw malformed("it ends in the middle of a field");
  } catch (const protozero::exception&) {
    throw malformed("its fields are not those of TensorFlow");
  }
}

std::vector<std::string> supported_operators() {
  Names names =
      concat(structural_operators(), map(converters(), [](const auto& entry) { return entry.first; }));
  std::ranges::sort(names);
  return {names.begin(), names.end()};
}

}  // namespace ferrule::import::tensorflow
