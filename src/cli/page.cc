// `ferrule inspect --html`. The page is fixed text from page/, and all that comes from the model is one piece
// of JSON, which its script shows as text.

#include <nlohmann/json.hpp>

#include "arith/print.h"
#include "cli/commands.h"
#include "emit/interface.h"
#include "ir/op.h"
#include "ir/text.h"
#include "ir/walk.h"

namespace ferrule::cli {
namespace {

using namespace std::string_view_literals;
using Json = nlohmann::json;

constexpr std::string_view page_html =
#include "embedded/page.html.inc"
    ;
constexpr std::string_view page_css =
#include "embedded/page.css.inc"
    ;
constexpr std::string_view page_js =
#include "embedded/page.js.inc"
    ;

/// A row for each input, step and result of a flat module, in order. Those in a branch or closure are deeper.
class RowWriter {
 public:
  explicit RowWriter(const ir::Module& module) {
    add_function(module.main(), 0);
    for (const auto& [name, function] : module.functions) {
      if (name == "main") continue;
      rows.push_back({{"kind", "control"}, {"label", "function " + printable(name)}, {"depth", 0}});
      add_function(function.get<ir::Function>(), 1);
    }
  }

  Json rows = Json::array();

 private:
  void add_function(const ir::Function& function, int depth) {
    for (const ir::Expr& param : function.params)
      add_row("input", printable(param.get<ir::Var>().name), param, {}, depth);
    add_block(function.body, depth, function.result_names);
  }

  void add_block(const ir::Expr& block, int depth, const std::vector<std::string>& names = {}) {
    const auto& [bindings, result] = block.get<ir::Let>();
    for (const ir::Binding& binding : bindings) add_step(binding, depth);
    ir::Exprs results =
        result.kind() == ir::NodeKind::Tuple ? result.get<ir::Tuple>().items : ir::Exprs{result};
    for (size_t i = 0; i < results.size(); ++i)
      add_row("output", i < names.size() ? printable(names[i]) : "result", {}, {results[i]}, depth);
  }

  void add_step(const ir::Binding& binding, int depth) {
    const ir::Expr& value = binding.value;
    const auto* call = value.as<ir::Call>();
    const auto* callee = call != nullptr ? call->callee.as<ir::Function>() : nullptr;
    if (value.kind() == ir::NodeKind::Require) return;
    if (callee != nullptr && !callee->fused) return add_region(binding.pattern, *callee, call->args, depth);
    if (callee != nullptr || value.kind() == ir::NodeKind::OpCall) {
      ir::Exprs operators =
          callee != nullptr ? map(callee->bindings(), [](const ir::Binding& inner) { return inner.value; })
                            : ir::Exprs{value};
      std::string label =
          join(operators, " + ", [](const ir::Expr& op) { return op.get<ir::OpCall>().op->name; });
      return add_nodes(
          add_row(callee != nullptr ? "kernel" : "op", label, binding.pattern, arguments_of(value), depth),
          operators);
    }
    const auto* global = call != nullptr ? call->callee.as<ir::Global>() : nullptr;
    std::string label = global != nullptr ? "call " + printable(global->name) : to_string(value.kind());
    ir::Exprs operands = value.kind() == ir::NodeKind::Var ? ir::Exprs{value} : operands_of(value);
    add_nodes(add_row("control", label, binding.pattern, operands, depth), {value});
    if (const auto* closure = value.as<ir::Function>()) add_function(*closure, depth + 1);
    if (const auto* branch = value.as<ir::If>()) {
      add_block(branch->then_branch, depth + 1);
      rows.push_back({{"kind", "control"}, {"label", "else"}, {"depth", depth}});
      add_block(branch->else_branch, depth + 1);
    }
    if (const auto* match = value.as<ir::Match>()) {
      for (const ir::Clause& clause : match->clauses) {
        add_row("control", "case " + to_string(clause.pattern), clause.pattern, {match->value}, depth);
        add_block(clause.body, depth + 1);
      }
    }
  }

  /// It is shown where it is called, as if it were not a function.
  void add_region(const ir::Pattern& bound, const ir::Function& region, const ir::Exprs& arguments,
                  int depth) {
    auto rename = [this](const ir::Expr& name, const ir::Expr& known) {
      if (auto row = row_of_.find(known); row != row_of_.end())
        row_of_.insert_or_assign(name, size_t{row->second});
    };
    for (size_t i = 0; i < arguments.size(); ++i) rename(region.params[i], arguments[i]);
    for (const ir::Binding& binding : region.bindings()) add_step(binding, depth);
    ir::Exprs names = variables_of(bound);
    for (size_t i = 0; i < std::min(names.size(), region.results().size()); ++i)
      rename(names[i], region.results()[i]);
  }

  Json& add_row(const char* kind, const std::string& label, const ir::Pattern& bound,
                const ir::Exprs& operands, int depth) {
    Json row = {{"kind", kind}, {"label", label}, {"depth", depth}, {"uses", Json::array()}};
    int64_t weights = 0;
    for (const ir::Expr& operand : operands) {
      if (auto known = row_of_.find(operand); known != row_of_.end()) row["uses"].push_back(known->second);
      if (const auto* constant = operand.as<ir::Constant>()) weights += constant->value.byte_count();
    }
    row["weights"] = weights;
    for (const ir::Expr& var : variables_of(bound)) row_of_[var] = rows.size();
    if (const auto* var = bound ? bound.as<ir::Var>() : nullptr; var != nullptr && var->type) {
      ir::Dims unchecked;
      row["type"] = emit::make_port("", var->type, unchecked).type;
      row["bytes"] = least_bytes(var->type);
    }
    return rows.emplace_back(std::move(row));
  }

  static void add_nodes(Json& row, const ir::Exprs& parts) {
    std::vector<std::string> nodes;
    for (const ir::Expr& part : parts) {
      std::string node = short_origin(to_string(part.origin()));
      if (!node.empty() && !contains(nodes, node)) nodes.push_back(node);
    }
    row["nodes"] = nodes;
  }

  /// Of a tensor, with 1 for each size that is open.
  static double least_bytes(const ir::Type& type) {
    const auto* tensor = type.as<ir::TensorType>();
    if (tensor == nullptr || !tensor->dims || tensor->dtype == DType::Unknown) return 0;
    double bytes = byte_size(tensor->dtype);
    for (const ir::Dim& dim : *tensor->dims) {
      int64_t size = as_int(ir::replace_sizes(dim, [](const ir::Dim&) { return ir::Dim(1); })).value_or(1);
      bytes *= static_cast<double>(std::max<int64_t>(size, 1));
    }
    return bytes;
  }

  std::unordered_map<ir::Expr, size_t> row_of_;
};

Json read_trace(const std::string& path) try {
  Json launches = Json::array(), trace = Json::parse(read_file(path).view);
  for (const Json& event : trace.at("traceEvents")) {
    launches.push_back(
        {{"kernel", event.at("name").get<std::string>()},
         {"microseconds", event.at("dur").get<double>()},
         {"gflops", event.at("args").at("GFLOP/s").get<double>()},
         {"nodes", map(event.at("args").at("nodes").get<std::vector<std::string>>(), short_origin)}});
  }
  return launches;
} catch (const Json::exception& error) {
  throw Error(ErrorKind::Format, "{} is not a trace from `ferrule profile`: {}", quote(path),
              printable(error.what()));
}

/// No `<` is left to end the element that holds it.
std::string as_script_data(const Json& data) {
  std::string escaped;
  for (char c : data.dump(-1, ' ', false, Json::error_handler_t::replace))
    escaped += c == '<' ? "\\u003c"sv : std::string_view(&c, 1);
  return escaped;
}

}  // namespace

void write_page(const Arguments& arguments) {
  auto [source, options] = open_source(arguments, "inspect");
  std::filesystem::path path = output_path(arguments, ".html");
  refuse_to_overwrite(path, arguments.profile);
  Json data = {{"title", printable(arguments.model)}, {"target", driver::targets_of(options)[0].name}};
  if (!arguments.profile.empty()) data["profile"] = read_trace(arguments.profile);
  ir::Module imported = lower(source, options, driver::Stage::Imported);
  data["open"] =
      map(emit::Interface(imported.main()).symbols, [](const ir::Dim& size) { return to_string(size); });
  data["before"] = RowWriter(imported).rows;
  data["after"] = RowWriter(lower(source, options, driver::Stage::Optimized)).rows;
  write_whole(path, fmt::format(fmt::runtime(page_html), fmt::arg("style", page_css),
                                fmt::arg("script", page_js), fmt::arg("data", as_script_data(data))));
  fmt::print("wrote {}\n", quote(path.native()));
}

}  // namespace ferrule::cli
