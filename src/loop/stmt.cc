#include "loop/stmt.h"

#include <array>
#include <unordered_map>

#include "arith/print.h"
#include "support/lists.h"
#include "support/overloaded.h"
#include "support/text.h"

namespace ferrule::loop {
namespace {

constexpr std::array intrinsic_names = {
    "barrier",        "shuffle_xor",       "copy_async",    "commit_copies", "await_copies",
    "load_matrices",  "multiply_matrices", "round_pair",    "rough_exp2",    "show_to_warpgroups",
    "start_products", "await_products",    "keep_order",    "shape_tiles",   "zero_tile",
    "load_tile",      "store_tile",        "multiply_tiles"};

class KernelPrinter {
 public:
  explicit KernelPrinter(Namer namer) : namer_(std::move(namer)) {}

  std::string print(const Kernel& kernel) {
    auto typed = [&](const Expr& var) { return fmt::format("{}: {}", show(var), var->dtype); };
    text_ = fmt::format("kernel {}({}", kernel.name, join(kernel.buffers, ", ", typed));
    text_ += (kernel.sizes.empty() ? "" : "; ") + join(kernel.sizes, ", ", typed) + ") {\n";
    if (kernel.threads > 1) line(1, fmt::format("{} in 0 .. {}", show(kernel.thread), kernel.threads));
    for (const Scratch& array : kernel.scratch)
      line(1,
           (array.is_shared ? "shared " : "scratch ") + typed(array.buffer) + "[" + show(array.count) + "]");
    print(kernel.body, 1);
    return text_ + "}\n";
  }

 private:
  std::string show(const Expr& e) {
    return to_string(e, [&](const Expr& var) {
      if (namer_) return namer_(var);
      auto [at, is_new] = names_.try_emplace(var, var->name);
      if (is_new && uses_[var->name]++ > 0) at->second += fmt::format(".{}", uses_[var->name]);
      return at->second;
    });
  }

  std::string show(const Exprs& list) {
    return join(list, ", ", [this](const Expr& e) { return show(e); });
  }

  void line(size_t depth, const std::string& content) {
    text_ += std::string(2 * depth, ' ') + content + "\n";
  }

  void print(const Block& block, size_t depth) {
    for (const Stmt& stmt : block) {
      std::visit(
          Overloaded{
              [&](const For& s) {
                line(depth,
                     fmt::format("{} {} in {} .. {} {{", s.kind == LoopKind::Parallel ? "parallel" : "for",
                                 show(s.var), show(s.begin), show(s.end)));
                print(s.body, depth + 1);
                line(depth, "}");
              },
              [&](const While& s) {
                line(depth, "while " + show(s.condition) + " {");
                print(s.body, depth + 1);
                line(depth, "}");
              },
              [&](const Branch& s) {
                line(depth, "if " + show(s.condition) + " {");
                print(s.then_body, depth + 1);
                if (!s.else_body.empty()) line(depth, "} else {");
                print(s.else_body, depth + 1);
                line(depth, "}");
              },
              [&](const Assign& s) { line(depth, show(s.var) + " = " + show(s.value)); },
              [&](const Store& s) {
                line(depth, show(load(s.buffer, s.index)) + " = " + show(s.value) +
                                (is_true(s.mask) ? "" : " where " + show(s.mask)));
              },
              [&](const Prefetch& s) { line(depth, "prefetch " + show(load(s.buffer, s.index))); },
              [&](const Intrinsic& s) {
                line(depth, fmt::format("{}{}{}({})", show(s.results), s.results.empty() ? "" : " = ",
                                        intrinsic_names[static_cast<size_t>(s.kind)], show(s.operands)));
              },
          },
          stmt.node);
    }
  }

  Namer namer_;
  std::string text_;
  std::unordered_map<Expr, std::string> names_;
  std::unordered_map<std::string, int> uses_;
};

}  // namespace

const Expr& subgroup_size() {
  static const Expr size = arith::index_var("subgroup_size", 1025);
  return size;
}

bool is_on_stack(const Scratch& array) {
  constexpr int64_t stack_limit = 8192;
  return !array.is_shared &&
         as_int(array.count).value_or(stack_limit + 1) <= stack_limit / byte_size(array.buffer->dtype);
}

Expr scratch_offset(const Kernel& kernel, size_t n) {
  Expr offset = 0;
  for (size_t i = 0; i < n; ++i) {
    const Scratch& array = kernel.scratch[i];
    if (!is_on_stack(array) && !array.is_shared)
      offset = offset + ceil_div(array.count * byte_size(array.buffer->dtype), cache_line) * cache_line;
  }
  return offset;
}

int64_t shared_offset(const Kernel& kernel, size_t n) {
  int64_t offset = 0;
  for (size_t i = 0; i < n; ++i) {
    const Scratch& array = kernel.scratch[i];
    if (array.is_shared) offset += round_up(array.count->value * byte_size(array.buffer->dtype), 16);
  }
  return offset;
}

std::vector<Block*> blocks_of(Stmt& stmt) {
  if (auto* branch = std::get_if<Branch>(&stmt.node)) return {&branch->then_body, &branch->else_body};
  if (auto* loop = std::get_if<For>(&stmt.node)) return {&loop->body};
  if (auto* loop = std::get_if<While>(&stmt.node)) return {&loop->body};
  return {};
}

void for_each_stmt(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    for (const Block* inner : blocks_of(const_cast<Stmt&>(stmt))) for_each_stmt(*inner, visit);
  }
}

void transform_exprs(Block& block, const std::function<Expr(const Expr&)>& change) {
  auto update = [&](auto&... exprs) { ((exprs = change(exprs)), ...); };
  for (Stmt& stmt : block) {
    std::visit(Overloaded{
                   [&](For& s) {
                     update(s.var, s.begin, s.end);
                     transform_exprs(s.body, change);
                   },
                   [&](While& s) {
                     update(s.condition);
                     transform_exprs(s.body, change);
                   },
                   [&](Branch& s) {
                     update(s.condition);
                     transform_exprs(s.then_body, change);
                     transform_exprs(s.else_body, change);
                   },
                   [&](Assign& s) { update(s.var, s.value); },
                   [&](Store& s) { update(s.buffer, s.index, s.value, s.mask); },
                   [&](Prefetch& s) { update(s.buffer, s.index); },
                   [&](Intrinsic& s) {
                     s.results = map(s.results, change);
                     s.operands = map(s.operands, change);
                   },
               },
               stmt.node);
  }
}

std::string to_string(const Kernel& kernel, const Namer& namer) { return KernelPrinter(namer).print(kernel); }

}  // namespace ferrule::loop
