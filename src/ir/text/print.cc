#include <ranges>

#include "ir/op.h"
#include "ir/text.h"
#include "ir/text/print_type.h"
#include "ir/walk.h"
#include "support/stack.h"

namespace ferrule::ir {
namespace {

/// Constants up to this many elements are written as numbers, and larger ones as their bytes.
constexpr int64_t most_listed = 16;
/// Calls nested deeper than this are written on lines of their own.
constexpr int most_nested = 8;

bool has_blocks(const Expr& e) {
  return contains(std::array{NodeKind::Let, NodeKind::If, NodeKind::Function, NodeKind::Match}, e.kind());
}

/// Not so for a NaN with a payload.
bool reads_back(const runtime::Tensor& value, int64_t i) {
  Dim element = arith::read_constant(value.dtype, value.element(i));
  if (double real = as_real(element).value_or(0); real != real)
    element = arith::real(value.dtype, std::nan(""));
  std::array<char, 8> again{};
  write_constant(element, again.data());
  return value.bytes()
      .substr(i * byte_size(value.dtype))
      .starts_with({again.data(), size_t(byte_size(value.dtype))});
}

/// Writes one definition. A node that is shared, or deep, or has blocks and is an operand, is written once
/// on a line before its use, under an alias. That binds nothing, and so keeps the structure as it is.
class ExprPrinter {
 public:
  ExprPrinter(const Ref& root, Weights weights)
      : types([this](const Expr& var) { return use(var); }), weights_(weights) {
    walk(root, [&](const Ref& node) {
      for_each_child(node, [&](const Ref& child, bool) { ++references_[child]; });
      return true;
    });
  }

  /// Lines that declare what was used and not bound.
  std::string free_declarations(const Dims& sizes) {
    return join(sizes, "", [&](const Dim& size) { return "free " + types.dim(size) + "\n"; }) + free_;
  }

  std::string function(const std::string& name, const Function& f) {
    size_t outer = scope_.size();
    std::string text = (f.fused ? "fused" : "fn") + name + types.parameters(f.type_params);
    text += "(" + patterns({f.params.begin(), f.params.end()}) + ")";
    if (f.result_type) text += " -> " + types.result(f.result_type);
    text += types.constraints(f.constraints);
    if (!f.result_names.empty()) text += " as " + join(f.result_names, ", ", quote);
    text += " " + block(f.body, "return ");
    close_scope(outer);
    return text;
  }

  /// The statements of a block, a line each.
  std::string lines(const Expr& body, std::string_view before_result = "") {
    const auto* let = body.as<Let>();
    return let != nullptr && references_[body] <= 1 ? lines(*let, before_result)
                                                    : lines(Let{{}, body}, before_result);
  }

  std::string pattern(const Pattern& p) {
    require_stack();
    if (p.as<WildcardPattern>() != nullptr) return "_";
    if (const auto* tuple = p.as<TuplePattern>()) return "(" + patterns(tuple->items) + ")";
    if (const auto* data = p.as<ConstructorPattern>())
      return spell_capitalised(data->constructor) +
             (data->args.empty() ? "" : "(" + patterns(data->args) + ")");
    expect<Var>(p, "a pattern");
    Expr var(p);
    std::string text = declared_.contains(var) ? "^" + name_of(var) : declaration(var);
    ++in_scope_[scope_.emplace_back(var)];
    return text;
  }

  TypePrinter types;

  std::string use(const Expr& var) {
    if (in_scope_[var] > 0) return name_of(var);
    if (declared_.contains(var)) return "^" + name_of(var);
    std::string line = "free " + declaration(var) + "\n";
    free_ += line;
    ++in_scope_[var];
    return name_of(var);
  }

 private:
  struct Written {
    std::string text;
    int depth = 0;
  };

  std::string name_of(const Expr& var) { return "%" + spell(vars_.of(var.identity(), var.get<Var>().name)); }

  std::string declaration(const Expr& var) {
    declared_.insert(var);
    std::string name = name_of(var);
    return var.get<Var>().type ? name + ": " + types.type(var.get<Var>().type) : name;
  }

  std::string patterns(const Patterns& items) {
    return join(items, ", ", [&](const Pattern& item) { return pattern(item); });
  }

  void close_scope(size_t depth) {
    for (; scope_.size() > depth; scope_.pop_back()) --in_scope_[scope_.back()];
  }

  std::string lines(const Let& let, std::string_view before_result) {
    require_stack();
    size_t outer = scope_.size();
    std::string text;
    for (const Binding& binding : let.bindings) {
      bool may_recurse = binding.pattern.as<Var>() != nullptr && binding.value.as<Function>() != nullptr &&
                         references_[binding.value] <= 1;
      std::string target = may_recurse ? pattern(binding.pattern) : "";
      std::string value = statement(binding.value, text);
      if (binding.pattern && !may_recurse) target = pattern(binding.pattern);
      text.append(indent_).append(target).append(binding.pattern ? " = " : "").append(value).append("\n");
    }
    std::string result = statement(let.body, text);
    close_scope(outer);
    return text.append(indent_).append(before_result).append(result).append("\n");
  }

  std::string braced(const std::function<std::string()>& write) {
    indent_ += "  ";
    std::string inner = write();
    indent_.resize(indent_.size() - 2);
    return "{\n" + inner + indent_ + "}";
  }

  std::string block(const Expr& body, std::string_view before_result = "") {
    return braced([&] { return lines(body, before_result); });
  }

  /// Adds the aliases that `root` needs to `before`. It keeps a stack of its own, so that a long chain of
  /// nested calls does not recurse.
  std::string statement(const Expr& root, std::string& before) {
    std::vector<std::pair<Expr, bool>> pending = {{root, false}};
    std::vector<Written> done;
    while (!pending.empty()) {
      auto [e, has_operands] = std::move(pending.back());
      pending.pop_back();
      if (!e || !is_expression(e.kind())) refuse_node(e, "an operand", "expression");
      if (auto alias = aliases_.find(e); alias != aliases_.end()) {
        done.push_back({alias->second});
        continue;
      }
      Exprs operands = operands_of(e);
      if (!has_operands) {
        pending.emplace_back(e, true);
        for (const Expr& operand : std::views::reverse(operands)) pending.emplace_back(operand, false);
        continue;
      }
      std::span<Written> parts = std::span(done).last(operands.size());
      Written written{node(e, map(parts, [](const Written& part) { return part.text; }))};
      for (const Written& part : parts) written.depth = std::max(written.depth, part.depth + 1);
      done.resize(done.size() - parts.size());
      const auto* constant = e.as<Constant>();
      bool is_shared = references_[e] > 1 && (is_compound(e.kind()) ||
                                              (constant != nullptr && constant->value.count() > most_listed));
      if (is_shared || (e != root && (has_blocks(e) || written.depth >= most_nested))) {
        std::string alias = fmt::format("&{}", aliases_.size());
        before.append(indent_).append(alias).append(" = ").append(written.text).append("\n");
        written = {aliases_[e] = alias};
      }
      done.push_back(std::move(written));
    }
    return std::move(done[0].text);
  }

  std::string constant(const runtime::Tensor& value) const {
    std::string text = to_string(value.dtype) + bracketed(value.shape);
    if (value.count() > most_listed && weights_ == Weights::Elided) return text + "{...}";
    if (value.count() > most_listed ||
        !std::ranges::all_of(iota(0, value.count()), [&](int64_t i) { return reads_back(value, i); }))
      return text + "{\"" + to_hex(value.bytes()) + "\"}";
    return text + "{" +
           join(iota(0, value.count()), ", ",
                [&](int64_t i) { return literal(arith::read_constant(value.dtype, value.element(i))); }) +
           "}";
  }

  std::string op_call(const OpCall& call, std::vector<std::string> parts) {
    for (size_t i = 0; i < call.attrs.size(); ++i) {
      const AttrSpec& spec = call.op->attrs[i];
      if (call.attrs[i] == spec.fallback) continue;
      parts.push_back(spec.name + "=" +
                      (spec.takes_anything() ? types.any_attr(call.attrs[i]) : types.attr(call.attrs[i])));
    }
    return call.op->name + "(" + join(parts) + ")";
  }

  std::string clauses(const Match& match) {
    return join(match.clauses, "", [&](const Clause& clause) {
      size_t outer = scope_.size();
      std::string text = indent_ + pattern(clause.pattern) + " => ";
      text += block(clause.body) + "\n";
      close_scope(outer);
      return text;
    });
  }

  /// `x` has its operands.
  std::string node(const Expr& e, const std::vector<std::string>& x) {
    switch (e.kind()) {
      case NodeKind::Var: return use(e);
      case NodeKind::Global: return "@" + spell(e.get<Global>().name);
      case NodeKind::Extern:
        return fmt::format("extern({}, {})", quote(e.get<Extern>().name), types.type(e.get<Extern>().type));
      case NodeKind::Constant: return constant(e.get<Constant>().value);
      case NodeKind::Number: return literal(e.get<Number>().value);
      case NodeKind::Shape: return "shape" + types.dims(e.get<Shape>().dims);
      case NodeKind::OpCall: return op_call(e.get<OpCall>(), x);
      case NodeKind::Call:
        return (e.get<Call>().callee.kind() == NodeKind::Construct ? "(" + x[0] + ")" : x[0]) + "(" +
               join(std::span(x).subspan(1)) + ")";
      case NodeKind::Tuple: return "(" + join(x) + (x.size() == 1 ? ",)" : ")");
      case NodeKind::Project: return fmt::format("{}[{}]", x[0], e.get<Project>().index);
      case NodeKind::Array: return bracketed(x);
      case NodeKind::Let: return "let " + braced([&] { return lines(e.get<Let>(), ""); });
      case NodeKind::If: {
        std::string text = "if " + x[0] + " " + block(e.get<If>().then_branch);
        return text + " else " + block(e.get<If>().else_branch);
      }
      case NodeKind::Function: return function("", e.get<Function>());
      case NodeKind::Construct:
        return spell_capitalised(e.get<Construct>().constructor) + (x.empty() ? "" : "(" + join(x) + ")");
      case NodeKind::Match:
        return (e.get<Match>().partial ? "match? " : "match ") + x[0] + " " +
               braced([&] { return clauses(e.get<Match>()); });
      case NodeKind::RefNew: return "ref(" + x[0] + ")";
      case NodeKind::RefRead: return "read(" + x[0] + ")";
      case NodeKind::RefWrite: return "write(" + join(x) + ")";
      case NodeKind::Narrow: return fmt::format("narrow({}, {})", x[0], types.type(e.get<Narrow>().type));
      default:
        return fmt::format("require({}, {})", types.dim(e.get<Require>().condition),
                           quote(e.get<Require>().message));
    }
  }

  Weights weights_;
  std::unordered_map<Ref, int64_t> references_, in_scope_;
  std::unordered_map<Expr, std::string> aliases_;
  std::unordered_set<Expr> declared_;
  Exprs scope_;
  Names vars_;
  std::string indent_, free_;
};

std::string definitions_of(const Module& module, Weights weights) {
  std::string text;
  for (const auto& [name, type] : module.types) {
    ExprPrinter printer(type, weights);
    std::string written = printer.types.definition(expect<TypeDef>(type, "a type's definition"));
    text += "\n" + printer.free_declarations({}) + "type " + spell_capitalised(name) + written + "\n";
  }
  for (const auto& [name, function] : module.functions) {
    ExprPrinter printer(function, weights);
    std::string written = printer.function(" @" + spell(name), module.function(name));
    text += "\n" + printer.free_declarations(free_variables(function).sizes) + written + "\n";
  }
  return text;
}

/// What the node holds, and its text.
std::pair<const char*, std::string> write_node(const Ref& node, ExprPrinter& printer) {
  if (!node || is_type(node.kind())) return {"type", printer.types.type(Type(node)) + "\n"};
  if (is_expression(node.kind())) return {"expression", printer.lines(Expr(node))};
  return {"pattern", printer.pattern(Pattern(node)) + "\n"};
}

}  // namespace

std::string to_text(const Module& module, Weights weights) {
  return fmt::format("ferrule {}\n", text_version) + definitions_of(module, weights);
}

std::string to_text(const Ref& node, Weights weights) {
  if (const auto* module = node.as<Module>()) return to_text(*module, weights);
  ExprPrinter printer(node, weights);
  auto [holds, text] = write_node(node, printer);
  return fmt::format("ferrule {}: {}\n", text_version, holds) +
         printer.free_declarations(free_variables(node).sizes) + text;
}

std::string to_text(const Dim& scalar) {
  ExprPrinter printer({}, Weights::Elided);
  std::string text = fmt::format("ferrule {}: size\n", text_version) +
                     printer.free_declarations(free_variables(Expr::make(Shape{{scalar}})).sizes);
  return text + printer.types.dim(scalar) + "\n";
}

std::string to_string(const Ref& node) {
  if (const auto* module = node.as<Module>()) return to_text(*module, Weights::Elided);
  ExprPrinter printer(node, Weights::Elided);
  std::string text = write_node(node, printer).second;
  text.pop_back();
  return text;
}

std::vector<std::string> to_strings(const Types& types) {
  ExprPrinter printer({}, Weights::Elided);
  return map(types, [&](const Type& type) { return printer.types.type(type); });
}

}  // namespace ferrule::ir
