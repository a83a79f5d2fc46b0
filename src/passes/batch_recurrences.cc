// A recurrent network multiplies one row by a matrix in each step, and spends its time fetching the matrix.
// But a layer's input does not depend on that layer's own product. So the loop can be split in two: the first
// runs ahead and collects the rows, one matmul takes them all, and the second does the rest. Splitting the
// second again runs a stack of layers one after another, each with only its recurrent weights in the cache.
//
// The original loop stays around the two, and takes a bounded number of steps at a time.

#include "arith/rewrite.h"
#include "ir/structural.h"
#include "ops/core/indexing.h"
#include "ops/core/layout.h"
#include "ops/core/matmul.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using ir::Binding;
using ir::Expr;
using Vars = std::unordered_set<Expr>;

/// A smaller matrix does not repay a second loop, and more rows already fill the kernel's tiles.
constexpr int64_t least_weights = 4096, most_rows = 16;
/// How many elements the products of the steps that are taken together may have.
constexpr int64_t batch_elements = 1 << 18;
constexpr int most_splits = 8;

/// `self = fn(params) { steps...; if condition { steps...; self(next) } else { ... } }`, or with the branches
/// the other way round, where no step has an effect or binds a size.
struct SimpleLoop {
  Expr self, condition;
  bool repeats_if = true;
  ir::Exprs params, next;
  std::vector<Binding> test, body;
};

std::optional<SimpleLoop> as_simple_loop(const Binding& closure,
                                         const std::unordered_set<ir::Dim>& outer_sizes) {
  const auto& function = closure.value.get<ir::Function>();
  auto ending = [](const ir::Let& let) {
    return !let.bindings.empty() && let.bindings.back().var() == let.body ? let.bindings.back().value
                                                                          : Expr();
  };
  auto all_but_last = [](const ir::Let& let) {
    return sublist(let.bindings, 0, std::ssize(let.bindings) - 1);
  };
  const auto* choice = ending(function.body.get<ir::Let>()).as<ir::If>();
  if (choice == nullptr || !is_known_tensor(choice->condition) || info_of(choice->condition).rank() != 0)
    return std::nullopt;
  for (bool side : {true, false}) {
    const auto& branch = (side ? choice->then_branch : choice->else_branch).get<ir::Let>();
    const auto* call = ending(branch).as<ir::Call>();
    if (call == nullptr || call->callee != closure.var()) continue;
    SimpleLoop loop{closure.var(),       choice->condition, side,
                    function.params,     call->args,        all_but_last(function.body.get<ir::Let>()),
                    all_but_last(branch)};
    auto binds_no_size = [&](const Expr& node) {
      return std::ranges::all_of(size_vars(node),
                                 [&](const ir::Dim& size) { return outer_sizes.contains(size); });
    };
    Vars on_arrays;
    auto is_simple = [&](const Binding& step) {
      if (const auto* external = step.value.as<ir::Extern>()) {
        on_arrays.insert(step.var());
        return external->name.starts_with("ferrule.list_") || external->name.starts_with("ferrule.array_");
      }
      if (const auto* inner = step.value.as<ir::Call>()) return on_arrays.contains(inner->callee);
      if (step.value.as<ir::Narrow>() != nullptr) return step.pattern && binds_no_size(step.value);
      return step.value.as<ir::OpCall>() != nullptr || step.value.as<ir::Require>() != nullptr;
    };
    if (std::ranges::all_of(loop.params, binds_no_size) &&
        std::ranges::all_of(concat(loop.test, loop.body), is_simple))
      return loop;
  }
  return std::nullopt;
}

/// A matmul whose left operand is these parts side by side, of which some can be computed ahead.
struct Product {
  Expr result, weights;
  ir::Exprs parts;
  std::vector<bool> is_early;

  /// The parts of one kind joined, and the rows of the weights that go with them.
  Value join(bool early, const std::function<Value(const Expr& part, const ir::Dim& start)>& piece,
             int64_t axis) const {
    Values pieces;
    ir::Dim start = 0;
    for (size_t i = 0; i < parts.size(); start = start + info_of(parts[i++]).dim(-1)) {
      if (is_early[i] == early) pieces.push_back(piece(parts[i], start));
    }
    return pieces.empty() ? Value() : concatenate(pieces, axis);
  }
};

/// Which steps of a loop run ahead.
class Partition {
 public:
  explicit Partition(const SimpleLoop& loop) : varying(loop.params.begin(), loop.params.end()) {
    for (size_t i = 0; i < loop.params.size(); ++i) sources_[loop.params[i]] = {loop.next[i]};
    std::vector<Binding> steps = concat(loop.test, loop.body);
    for (const Binding& step : steps) {
      if (!step.pattern) continue;
      const ir::Exprs& operands = sources_[step.var()] = operands_of(step.value);
      calls_[step.var()] = step.value.as<ir::OpCall>();
      bool may_move = step.value.as<ir::OpCall>() != nullptr || step.value.as<ir::Extern>() != nullptr;
      if (!may_move || std::ranges::any_of(operands, [this](const Expr& x) { return varying.contains(x); }))
        varying.insert(step.var());
    }
    ahead = behind(loop.condition);
    for (const Binding& step : steps) consider(step);

    auto note_crossing = [this](const Expr& atom) {
      if (ahead.contains(atom) && !contains(crossing, atom)) crossing.push_back(atom);
    };
    for (const Expr& var : concat(loop.params, map(steps, [](const Binding& step) { return step.var(); }))) {
      if (!varying.contains(var) || ahead.contains(var) || product_for(var) != nullptr) continue;
      std::ranges::for_each(sources_[var], note_crossing);
    }
  }

  const Product* product_for(const Expr& var) const {
    auto found = std::ranges::find(products, var, &Product::result);
    return found != products.end() ? &*found : nullptr;
  }

  Vars varying;
  Vars ahead;  ///< The varying parameters and results of the first loop.
  std::vector<Product> products;
  ir::Exprs crossing;  ///< What else the second loop takes from the first.

 private:
  /// The varying values that `atom` depends on, in this step or any earlier one.
  Vars behind(const Expr& atom) {
    Vars found;
    for (ir::Exprs pending = {atom}; !pending.empty();) {
      Expr var = std::move(pending.back());
      pending.pop_back();
      if (varying.contains(var) && found.insert(var).second)
        pending = concat(std::move(pending), sources_[var]);
    }
    return found;
  }

  void consider(const Binding& step) {
    const auto* call = step.value.as<ir::OpCall>();
    if (!ir::match<ops::Matmul>(call) || !varying.contains(call->args[0]) ||
        varying.contains(call->args[1]) || ahead.contains(step.var()))
      return;
    ir::TensorInfo left = info_of(call->args[0]), weights = info_of(call->args[1]);
    if (weights.rank() != 2 || is_half(left.dtype) || estimate(weights.count()) < least_weights ||
        is_true(product(sublist(left.shape, 0, left.rank() - 1)) > most_rows))
      return;
    const ir::OpCall* source = calls_[call->args[0]];
    std::optional<ops::Concat> joined = ir::match<ops::Concat>(source);
    Product candidate{step.var(), call->args[1],
                      joined && joined->axis == left.rank() - 1 ? source->args : ir::Exprs{call->args[0]}};
    Vars needed;
    for (const Expr& part : candidate.parts) {
      Vars before = behind(part);
      candidate.is_early.push_back(!before.contains(step.var()));
      if (candidate.is_early.back()) needed.merge(before);
    }
    if (needed.empty() ||
        std::ranges::any_of(products, [&](const Product& other) { return needed.contains(other.result); }))
      return;
    ahead.merge(needed);
    products.push_back(std::move(candidate));
  }

  std::unordered_map<Expr, ir::Exprs> sources_;  ///< Of a parameter, its next value.
  std::unordered_map<Expr, const ir::OpCall*> calls_;
};

/// Writes what takes the place of a loop's body.
class SplitWriter {
 public:
  SplitWriter(const SimpleLoop& loop, const Partition& partition) : loop_(loop), partition_(partition) {}

  Expr write() {
    return b_.block([&] {
      for (const Binding& step : concat(loop_.test, loop_.body)) {
        if (!partition_.varying.contains(step.var())) copy(step);
      }
      b_.set_origin(loop_.self.origin());
      std::unordered_map<Expr, Expr> after;
      ir::Exprs arrays = run_ahead(after);
      Values products = map(iota(0, std::ssize(partition_.products)),
                            [&](int64_t i) { return multiply_all(partition_.products[i], arrays[i]); });
      catch_up(products, sublist(arrays, std::ssize(products), std::ssize(arrays)), after);
      return b_.bind(
          ir::Call{loop_.self, map(loop_.params, [&](const Expr& param) { return after.at(param); })});
    });
  }

 private:
  /// Runs the first loop, which gives an array for each product and then for each crossing value.
  ir::Exprs run_ahead(std::unordered_map<Expr, Expr>& after) {
    ir::Dim elements = 1;
    for (const Product& product : partition_.products) elements = elements + info_of(product.result).count();
    ir::Types items;
    for (const Product& product : partition_.products)
      items.push_back(info_of(left_operand(product, true).atom()).type());
    for (const Expr& var : partition_.crossing) items.push_back(info_of(var).type());
    auto goes_on = [&](const Value& count) {
      copy_steps(loop_.test, true);
      Value holds = value_of(loop_.condition);
      return (loop_.repeats_if ? holds : logical_not(holds)) &
             (count <= count.scalar(batch_elements / elements));
    };
    return write_half(true, items, after, goes_on, [&](const Value&, const ir::Exprs& arrays) {
      copy_steps(loop_.body, true);
      Values kept =
          concat(map(partition_.products, [this](const Product& p) { return left_operand(p, true); }),
                 map(partition_.crossing, [this](const Expr& var) { return value_of(var); }));
      return map(iota(0, std::ssize(kept)), [&](int64_t i) {
        return call_on_array("push", {arrays[i], kept[i].atom()}, {array_of(items[i]), items[i]},
                             array_of(items[i]));
      });
    });
  }

  Value multiply_all(const Product& product, const Expr& array) {
    b_.set_origin(product.result.origin());
    Value weights = weights_of(product, true);
    ir::TensorInfo row = info_of(product.result);
    row.shape.back() = weights.dim(0);
    auto stacked = [&](const ir::Dim& count) {
      return ir::TensorInfo{row.dtype, concat({count}, row.shape)};
    };
    Expr rows = call_on_array("stack", {array}, {array_of(row.type())}, stacked(ir::any_size()).type());
    return call("matmul", {narrow(rows, stacked(steps_)), weights});
  }

  void catch_up(const Values& products, const ir::Exprs& arrays, std::unordered_map<Expr, Expr>& after) {
    auto goes_on = [&](const Value& index) { return index < index.scalar(steps_); };
    write_half(false, {}, after, goes_on, [&](const Value& index, const ir::Exprs&) {
      for (size_t i = 0; i < arrays.size(); ++i) {
        ir::TensorInfo item = info_of(partition_.crossing[i]);
        Expr taken = call_on_array("get", {arrays[i], index.atom()},
                                   {array_of(item.type()), info_of(index.atom()).type()}, item.type());
        renamed_[partition_.crossing[i]] = narrow(taken, item).atom();
      }
      finish_product_ = [&](const Product& product) {
        Value early = call(ops::Take{0}, {products[&product - partition_.products.data()], index}),
              late = left_operand(product, false);
        return late ? call("matmul", {late, weights_of(product, false)}) + early : early;
      };
      copy_steps(concat(loop_.test, loop_.body), false);
      return ir::Exprs();
    });
  }

  /// Defines and calls a loop over one half's parameters, arrays of `items`, and a count of its steps. The
  /// parameters' last values go into `after`, and the arrays are returned.
  ir::Exprs write_half(bool is_first, const ir::Types& items, std::unordered_map<Expr, Expr>& after,
                       const std::function<Value(const Value&)>& goes_on,
                       const std::function<ir::Exprs(const Value&, const ir::Exprs&)>& step) {
    Ints own = iota(0, std::ssize(loop_.params));
    std::erase_if(own, [&](int64_t i) { return partition_.ahead.contains(loop_.params[i]) != is_first; });
    ir::Exprs start = permuted(loop_.params, own);
    ir::Exprs state = map(start, [this](const Expr& param) {
      return renamed_[param] = Expr::make(param.get<ir::Var>(), param.origin());
    });
    ir::Exprs arrays =
        map(items, [](const ir::Type& item) { return Expr::make(ir::Var{"", array_of(item)}); });
    Value count(b_, ir::make_var("", {DType::I64}));
    Expr self = Expr::make(ir::Var{is_first ? "run_ahead" : "catch_up"}, loop_.self.origin());

    ir::Function half{concat(concat(state, arrays), {count.atom()})};
    half.body = b_.block([&] {
      // Counting here, beside the test, saves a region of its own.
      Expr condition = goes_on(count).atom(), counted = (count + 1).atom();
      Expr again = b_.block([&] {
        ir::Exprs filled = step(count, arrays);
        ir::Exprs next = map(permuted(loop_.next, own), [this](const Expr& atom) { return current(atom); });
        return b_.bind(ir::Call{self, concat(concat(next, filled), {counted})});
      });
      return b_.bind(
          ir::If{condition, again, b_.block([&] { return Expr::make(ir::Tuple{concat(state, arrays)}); })});
    });
    b_.bind(self, Expr::make(std::move(half), self.origin()));

    ir::Exprs empty = map(items, [this](const ir::Type&) { return b_.bind(ir::Array{}); });
    Expr result = b_.bind(ir::Call{self, concat(concat(start, empty), {b_.scalar(0)})});
    ir::Exprs last = map(concat(state, arrays), [](const Expr&) { return Expr::make(ir::Var{}); });
    b_.bind(tuple_pattern(last), result);
    for (size_t i = 0; i < start.size(); ++i) after[start[i]] = last[i];
    return sublist(last, std::ssize(start), std::ssize(last));
  }

  // ---- Copying ----

  Expr current(const Expr& atom) const {
    auto found = renamed_.find(atom);
    return found != renamed_.end() ? found->second : atom;
  }
  Value value_of(const Expr& atom) { return {b_, current(atom)}; }

  Value left_operand(const Product& product, bool early) {
    return product.join(
        early, [this](const Expr& part, const ir::Dim&) { return value_of(part); },
        info_of(product.result).rank() - 1);
  }
  Value weights_of(const Product& product, bool early) {
    return product.join(
        early,
        [&](const Expr& part, const ir::Dim& start) {
          return slice_axis(value_of(product.weights), 0, start, info_of(part).dim(-1));
        },
        0);
  }

  void copy_steps(const std::vector<Binding>& steps, bool of_first) {
    for (const Binding& step : steps) {
      if (partition_.varying.contains(step.var()) && partition_.ahead.contains(step.var()) == of_first)
        copy(step);
    }
  }

  void copy(const Binding& step) {
    b_.set_origin(step.value.origin());
    if (const auto* check = step.value.as<ir::Require>()) return b_.require_later(*check);
    ir::Exprs x = map(operands_of(step.value), [this](const Expr& atom) { return current(atom); });
    Expr& copied = renamed_[step.var()];
    if (const Product* product = partition_.product_for(step.var())) {
      copied = finish_product_(*product).atom();
    } else if (const auto* op = step.value.as<ir::OpCall>()) {
      copied = b_.call(*op->op, op->attrs, x);
    } else if (const auto* check = step.value.as<ir::Narrow>()) {
      b_.bind(copied = Expr::make(step.pattern.get<ir::Var>()),
              Expr::make(ir::Narrow{x[0], check->type}, b_.origin()));
    } else if (step.value.as<ir::Extern>() != nullptr) {
      copied = step.value;  // It is bound again beside each call, which keeps the new loops simple too.
    } else {
      copied = b_.bind(ir::Call{b_.bind(x[0].get<ir::Extern>()), sublist(x, 1, std::ssize(x))});
    }
  }

  // ---- Arrays ----

  static ir::Type array_of(const ir::Type& item) { return ir::Type::make(ir::ArrayType{item}); }

  Expr call_on_array(const std::string& action, ir::Exprs args, ir::Types params, const ir::Type& result) {
    Expr function = b_.bind(
        ir::Extern{"ferrule.array_" + action, ir::Type::make(ir::FuncType{{}, std::move(params), result})});
    return b_.bind(ir::Call{function, std::move(args)});
  }

  Value narrow(const Expr& atom, const ir::TensorInfo& info) {
    Expr var = make_var("", info, b_.origin());
    b_.bind(var, Expr::make(ir::Narrow{atom, info.type()}, b_.origin()));
    return {b_, var};
  }

  const SimpleLoop& loop_;
  const Partition& partition_;
  ir::Builder b_;
  ir::Dim steps_ = arith::size_var("steps");
  std::unordered_map<Expr, Expr> renamed_;
  std::function<Value(const Product&)> finish_product_;
};

/// The closure with a split body, or as it is.
Expr split_loop(const Binding& closure, const std::unordered_set<ir::Dim>& sizes) {
  std::optional<SimpleLoop> loop = as_simple_loop(closure, sizes);
  if (!loop) return closure.value;
  Partition partition(*loop);
  if (partition.products.empty() || !std::ranges::all_of(partition.crossing, ir::is_known_tensor))
    return closure.value;
  ir::Function function = closure.value.get<ir::Function>();
  ir::Let let = function.body.get<ir::Let>();
  Expr& last = let.bindings.back().value;
  ir::If choice = last.get<ir::If>();
  (loop->repeats_if ? choice.then_branch : choice.else_branch) = SplitWriter(*loop, partition).write();
  last = Expr::make(std::move(choice), last.origin());
  function.body = Expr::make(std::move(let));
  return Expr::make(std::move(function), closure.value.origin());
}

/// `sizes` are those in scope.
Expr split_loops_in(const Expr& e, std::unordered_set<ir::Dim> sizes, int splits) {
  auto bring_into_scope = [](std::unordered_set<ir::Dim>& scope, const Expr& node) {
    for (const ir::Dim& size : size_vars(node)) scope.insert(size);
  };
  if (const auto* function = e.as<ir::Function>()) {
    for (const Expr& param : function->params) bring_into_scope(sizes, param);
  }
  return map_blocks(e, [&](ir::Let let) {
    std::unordered_set<ir::Dim> scope = sizes;
    for (Binding& binding : let.bindings) {
      if (binding.value.as<ir::Narrow>() != nullptr) bring_into_scope(scope, binding.value);
      if (!contains(std::array{ir::NodeKind::Function, ir::NodeKind::If, ir::NodeKind::Match},
                    binding.value.kind()))
        continue;
      Expr split = binding.value.as<ir::Function>() != nullptr && splits < most_splits
                       ? split_loop(binding, scope)
                       : binding.value;
      binding.value = split_loops_in(split, scope, splits + (split != binding.value ? 1 : 0));
    }
    return let;
  });
}

}  // namespace

ir::Module batch_recurrences(const ir::Module& module) {
  ir::Module result = module;
  for (auto& [name, function] : result.functions) function = split_loops_in(function, {}, 0);
  return result;
}

}  // namespace ferrule::passes
