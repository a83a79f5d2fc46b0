#include <unordered_map>
#include <unordered_set>

#include "ir/lexer.h"
#include "ir/op.h"
#include "ir/text.h"
#include "support/overloaded.h"

namespace ferrule::ir {
namespace {

/// Constants up to this many elements are written as numbers, and larger ones as their bytes.
constexpr int64_t most_listed = 16;

std::string spell(std::string_view name) { return is_plain_name(name) ? std::string(name) : quote(name); }

/// Gives each thing a name of its own, staying close to the one that it asks for.
class Names {
 public:
  const std::string& of(const void* thing, const std::string& wanted) {
    auto [at, is_new] = names_.try_emplace(thing, wanted);
    while (is_new && (at->second.empty() || !taken_.insert(at->second).second)) {
      at->second = wanted + (wanted.empty() ? "" : "_") + std::to_string(next_++);
    }
    return at->second;
  }

 private:
  std::unordered_map<const void*, std::string> names_;
  std::unordered_set<std::string> taken_;
  int64_t next_ = 0;
};

class TextPrinter {
 public:
  explicit TextPrinter(Weights weights) : weights_(weights) {}

  std::string function(const std::string& head, const Function& f) {
    std::string text =
        head + "(" + join(f.params, ", ", [&](const Expr& param) { return declaration(param); }) + ") {\n";
    indent_ += "  ";
    const auto* let = f.body.as<Let>();
    for (const Binding& binding : let != nullptr ? let->bindings : std::vector<Binding>()) {
      text += indent_ + (binding.var ? declaration(binding.var) + " = " : "");
      text += expr(binding.value) + "\n";
    }
    const Expr& body = let != nullptr ? let->body : f.body;
    Exprs results = body.as<Tuple>() != nullptr ? body.get<Tuple>().items : Exprs{body};
    text +=
        indent_ + "return " + join(iota(0, std::ssize(results)), ", ", [&](int64_t i) {
          return expr(results[i]) + (i < std::ssize(f.result_names) ? " as " + quote(f.result_names[i]) : "");
        });
    indent_.resize(indent_.size() - 2);
    return text + "\n" + indent_ + "}";
  }

 private:
  std::string dim(const Dim& size) {
    return to_string(size, [&](const Dim& var) {
      const std::string& name = sizes_.of(&*var, var->name);
      bool reserved =
          name == "true" || name == "false" || name == "inf" || name == "nan" || std::isdigit(name[0]) != 0;
      return is_plain_name(name) && !reserved ? name : "$" + quote(name);
    });
  }

  std::string dims(const Dims& sizes) {
    return "[" + join(sizes, ", ", [&](const Dim& size) { return dim(size); }) + "]";
  }

  std::string declaration(const Expr& var) {
    std::string name = expr(var);
    return var.get<Var>().type ? name + ": " + to_string(info_of(var).dtype) + dims(info_of(var).shape)
                               : name;
  }

  std::string constant(const runtime::Tensor& value) const {
    std::string text = to_string(value.dtype) + bracketed(value.shape);
    if (value.count() <= most_listed) {
      return text + "{" +
             join(iota(0, value.count()), ", ",
                  [&](int64_t i) { return literal(arith::read_constant(value.dtype, value.element(i))); }) +
             "}";
    }
    if (weights_ == Weights::Elided) return text + "{...}";
    text += "{\"";
    for (char byte : value.bytes()) {
      for (int shift : {4, 0}) text += "0123456789abcdef"[byte >> shift & 15];
    }
    return text + "\"}";
  }

  std::string attr(const Attr& value) {
    return std::visit(Overloaded{[&](const Dims& sizes) { return dims(sizes); },
                                 [](const Ints& list) { return bracketed(list); },
                                 [](const std::string& text) { return quote(text); },
                                 [](const auto& other) { return fmt::format("{}", other); }},
                      value);
  }

  std::vector<std::string> exprs(const Exprs& items) {
    return map(items, [&](const Expr& item) { return expr(item); });
  }

  std::string expr(const Expr& e) {
    if (const auto* var = e.as<Var>()) return "%" + spell(vars_.of(e.identity(), var->name));
    if (const auto* global = e.as<Global>()) return "@" + spell(global->name);
    if (const auto* value = e.as<Constant>()) return constant(value->value);
    if (const auto* f = e.as<Function>()) return function(f->fused ? "fused" : "fn", *f);
    if (const auto* tuple = e.as<Tuple>())
      return "(" + join(exprs(tuple->items)) + (tuple->items.size() == 1 ? ",)" : ")");
    if (const auto* item = e.as<Project>()) return fmt::format("{}[{}]", expr(item->tuple), item->index);
    if (const auto* check = e.as<Require>())
      return fmt::format("require({}, {})", dim(check->condition), quote(check->message));
    if (const auto* call = e.as<Call>()) {
      std::string callee = expr(call->callee);
      return callee + "(" + join(exprs(call->args)) + ")";
    }
    const auto* call = e.as<OpCall>();
    if (call == nullptr) throw Error(ErrorKind::Unsupported, "the text form has no syntax for {}", e.kind());
    std::vector<std::string> parts = exprs(call->args);
    for (size_t i = 0; i < call->attrs.size(); ++i) {
      if (call->attrs[i] != call->op->defaults[i])
        parts.push_back(call->op->attr_names[i] + "=" + attr(call->attrs[i]));
    }
    return call->op->name + "(" + join(parts) + ")";
  }

  Weights weights_;
  Names vars_, sizes_;
  std::string indent_;
};

}  // namespace

std::string to_text(const Module& module, Weights weights) {
  std::string text = fmt::format("ferrule {}\n", text_version);
  for (const auto& [name, function] : module.functions) {
    text += "\n" + TextPrinter(weights).function("fn @" + spell(name), function.get<Function>()) + "\n";
  }
  return text;
}

}  // namespace ferrule::ir
