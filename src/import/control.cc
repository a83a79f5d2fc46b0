#include "import/control.h"

#include "import/sizes.h"
#include "support/stack.h"

namespace ferrule::import {
namespace {

using ir::any_size;

/// Any of its sizes may be `?`.
using ItemType = std::variant<ir::TensorInfo, ListType>;

/// Describes the items of a block to the code around it, which cannot see the sizes that the block has bound.
class Boundary {
 public:
  ItemType type_of(const Item& item) const {
    if (item.as<Absent>() != nullptr)
      throw Conflict(ErrorKind::Unsupported, "whether an optional is empty cannot vary at run time");
    if (item.as<List>() == nullptr)
      return ir::TensorInfo{item.tensor().dtype(), visible(item.tensor().shape())};
    ListType type = item.list().type();
    for (LooseShape* shape : {&type.declared, &type.written}) {
      if (*shape) *shape = visible(**shape);
    }
    type.length = visible({type.length})[0];
    return type;
  }

 private:
  Dims visible(const Dims& sizes) const {
    return map(sizes, [this](const Dim& size) { return size->newest > start_->newest ? any_size() : size; });
  }

  Dim start_ = arith::size_var("");  ///< Variables are numbered as they are made.
};

DType dtype_in(const ItemType& type) {
  return std::visit([](const auto& either) { return either.dtype; }, type);
}

/// What is true of both.
ItemType common_type(const ItemType& a, const ItemType& b) {
  if (a.index() != b.index() || dtype_in(a) != dtype_in(b))
    throw Conflict(ErrorKind::Type, "values of different types meet here, with dtypes {} and {}", dtype_in(a),
                   dtype_in(b));
  if (const auto* tensor = std::get_if<ir::TensorInfo>(&a)) {
    const Dims& other = std::get<ir::TensorInfo>(b).shape;
    if (other.size() == tensor->shape.size())
      return ir::TensorInfo{tensor->dtype, common_sizes(tensor->shape, other)};
    throw Conflict(ErrorKind::Unsupported,
                   "tensors of shapes {} and {} meet here, and a rank cannot vary at run time",
                   bracketed(tensor->shape), bracketed(other));
  }
  const auto &x = std::get<ListType>(a), &y = std::get<ListType>(b);
  bool both_declare = x.declared && y.declared && x.declared->size() == y.declared->size();
  ListType both{x.dtype,
                both_declare ? LooseShape(common_sizes(*x.declared, *y.declared)) : std::nullopt,
                std::nullopt,
                x.length == y.length ? x.length : any_size(),
                x.grows || y.grows,
                x.is_ragged || y.is_ragged};
  for (const LooseShape& shape : {x.written, y.written}) {
    if (shape) both.admit(*shape);
  }
  return both;
}

ir::Type ir_type(const ItemType& type) {
  const auto* tensor = std::get_if<ir::TensorInfo>(&type);
  return tensor != nullptr ? tensor->type() : List::array_type(dtype_in(type));
}

/// A new variable, which is added to `vars`.
Item new_item(ir::Builder& builder, const ItemType& type, ir::Exprs& vars) {
  if (const auto* tensor = std::get_if<ir::TensorInfo>(&type))
    return Value(builder, vars.emplace_back(variable_for(*tensor, builder.origin())));
  return List(builder, std::get<ListType>(type),
              vars.emplace_back(ir::Expr::make(ir::Var{"", ir_type(type)})));
}

ir::Expr atom_of(const Item& item) {
  return item.as<List>() != nullptr ? item.list().as_array() : item.tensor().atom();
}

bool is_same(const Item& a, const Item& b) {
  if (a.index() != b.index()) return false;
  if (const auto* list = a.as<List>()) return list->is_same(b.list());
  if (const auto* encoded = a.as<Encoded>()) return encoded->bits.atom() == b.as<Encoded>()->bits.atom();
  if (const auto* number = a.as<Complex>())
    return is_same(number->re, b.as<Complex>()->re) && is_same(number->im, b.as<Complex>()->im);
  if (const auto* table = a.as<Table>()) return is_same(table->values, b.as<Table>()->values);
  if (a.as<Maps>() != nullptr) return false;
  return a.as<Value>() == nullptr || a.tensor().atom() == b.tensor().atom();
}

std::optional<bool> known_truth(const Value& condition) {
  std::optional<Dims> elements = all_elements(condition);
  return elements && is_const((*elements)[0]) ? std::optional(is_true((*elements)[0])) : std::nullopt;
}

ir::Expr tuple_of(ir::Exprs atoms) { return ir::Expr::make(ir::Tuple{std::move(atoms)}); }

class LoopWriter {
 public:
  LoopWriter(ir::Builder& builder, const Items& start)
      : builder_(builder), origin_(builder.origin()), start_(start), types_(start.size()) {}

  Items write(const LoopTest& goes_on, const std::function<Items(const Items&)>& step) {
    ir::Expr self = ir::Expr::make(ir::Var{"loop"}, origin_);
    ir::Function loop;
    for (is_stable_ = false; !std::exchange(is_stable_, true);) {
      loop = {};
      Items state = with_variables(loop.params);
      bool is_skipped = false;
      loop.body = builder_.block([&] {
        Value condition = goes_on(state);
        is_skipped = loop.params.empty() && known_truth(condition) == false;
        ir::Expr again =
            builder_.block([&] { return is_skipped ? tuple_of({}) : repeat(self, state, step); });
        builder_.set_origin(origin_);
        return builder_.bind(ir::If{condition.atom(), again, tuple_of(loop.params)});
      });
      if (is_skipped) return start_;
    }

    ir::TupleType results;
    for (const std::optional<ItemType>& type : types_) {
      if (type) results.items.push_back(ir_type(*type));
    }
    loop.result_type = ir::Type::make(std::move(results));
    builder_.bind(self, ir::Expr::make(std::move(loop), origin_));
    ir::Exprs vars;
    Items last = with_variables(vars);
    ir::Expr run = ir::Expr::make(ir::Call{self, arguments(start_)}, origin_);
    builder_.bind(tuple_pattern(vars), run);
    return last;
  }

 private:
  /// The state at the start, with a new variable for each item that changes.
  Items with_variables(ir::Exprs& vars) const {
    return map(iota(0, std::ssize(start_)),
               [&](int64_t i) { return types_[i] ? new_item(builder_, *types_[i], vars) : start_[i]; });
  }

  ir::Exprs arguments(const Items& state) const {
    ir::Exprs atoms;
    for (size_t i = 0; i < state.size(); ++i) {
      if (types_[i]) atoms.push_back(atom_of(state[i]));
    }
    return atoms;
  }

  ir::Expr repeat(const ir::Expr& self, const Items& state, const std::function<Items(const Items&)>& step) {
    Items next;
    try {
      next = step(state);
    } catch (const Error& error) {
      return builder_.fail_later(error);
    }
    for (size_t i = 0; i < next.size(); ++i) {
      if (!types_[i] && is_same(next[i], state[i])) continue;
      ItemType type =
          common_type(types_[i].value_or(boundary_.type_of(start_[i])), boundary_.type_of(next[i]));
      if (std::exchange(types_[i], type) != type) is_stable_ = false;
    }
    builder_.set_origin(origin_);
    return builder_.bind(ir::Call{self, arguments(next)});
  }

  ir::Builder& builder_;
  Origin origin_;
  const Items& start_;
  Boundary boundary_;
  std::vector<std::optional<ItemType>> types_;  ///< Of the items that change.
  bool is_stable_ = false;
};

}  // namespace

Items write_choice(const Value& condition, const WriteBlock& if_true, const WriteBlock& if_false) {
  require_stack();
  if (std::optional<bool> holds = known_truth(condition)) return *holds ? if_true() : if_false();
  ir::Builder& builder = condition.builder();
  Boundary boundary;
  std::optional<std::vector<ItemType>> types;
  bool has_failed = false;
  auto branch = [&](const WriteBlock& write) {
    return builder.block([&] {
      Items results;
      try {
        results = write();
      } catch (const Error& error) {
        if (std::exchange(has_failed, true)) throw;
        return builder.fail_later(error);
      }
      std::vector<ItemType> own = map(results, [&](const Item& item) { return boundary.type_of(item); });
      for (size_t i = 0; types && i < own.size(); ++i) own[i] = common_type((*types)[i], own[i]);
      types = std::move(own);
      return tuple_of(map(results, atom_of));
    });
  };
  ir::If choice{condition.atom(), branch(if_true), branch(if_false)};
  ir::Exprs vars;
  Items results = map(types.value(), [&](const ItemType& type) { return new_item(builder, type, vars); });
  builder.bind(tuple_pattern(vars), ir::Expr::make(std::move(choice), builder.origin()));
  return results;
}

Items write_loop(ir::Builder& builder, const Items& state, const LoopTest& goes_on,
                 const std::function<Items(const Items&)>& step) {
  require_stack();
  return LoopWriter(builder, state).write(goes_on, step);
}

Items write_counted_loop(const Value& count, int64_t most_unrolled, Items state, const NumberedStep& step,
                         const LoopTest& goes_on) {
  Value end = cast(DType::I64, count);
  if (std::optional<Dim> fixed = scalar_value(end.atom());
      fixed && (*fixed)->value <= most_unrolled && !goes_on) {
    for (int64_t i = 0; i < (*fixed)->value; ++i) state = step(end.scalar(Dim(i)), state);
    return state;
  }
  auto without_index = [](const Items& all) { return sublist(all, 0, std::ssize(all) - 1); };
  state.emplace_back(end.scalar(0.0));
  return without_index(write_loop(
      count.builder(), state,
      [&](const Items& now) {
        Value is_within = now.back().tensor() < end;
        return goes_on ? is_within & goes_on(without_index(now)) : is_within;
      },
      [&](const Items& now) {
        const Value& index = now.back().tensor();
        return concat(step(index, without_index(now)), {index + 1});
      }));
}

Items write_collecting_loop(const Value& count, int64_t most_unrolled, Items state, const NumberedStep& step,
                            const LoopTest& goes_on) {
  ir::Builder& builder = count.builder();
  int64_t carried = std::ssize(state);
  // A trial step shows what the lists hold, even if the loop never runs.
  Boundary boundary;
  std::vector<ItemType> collected;
  builder.block([&] {
    Items all = step({builder, ir::make_var("", {DType::I64, {}})}, state);
    collected = map(sublist(all, carried, std::ssize(all)),
                    [&](const Item& item) { return boundary.type_of(item.tensor()); });
    return tuple_of({});
  });
  for (const ItemType& type : collected)
    state.emplace_back(
        List(builder, {dtype_in(type), std::nullopt, std::get<ir::TensorInfo>(type).shape, 0}));

  auto collect = [&](const Value& index, const Items& now) {
    Items next = step(index, sublist(now, 0, carried));
    for (size_t i = carried; i < now.size(); ++i) next[i] = now[i].list().insert(index, next[i].tensor());
    return next;
  };
  state = write_counted_loop(count, most_unrolled, std::move(state), collect, goes_on);
  std::optional<Dims> steps = goes_on ? std::nullopt : all_elements(count);
  for (size_t i = carried; steps && i < state.size(); ++i) {
    ListType type = state[i].list().type();
    if (std::exchange(type.length, max((*steps)[0], 0)) == any_size())
      state[i] = List(builder, type, state[i].list().as_array());
  }
  return state;
}

}  // namespace ferrule::import
