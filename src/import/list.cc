#include "import/list.h"

#include "import/gather.h"
#include "import/sizes.h"
#include "ops/arrange.h"

namespace ferrule::import {
namespace {

using ir::any_size;

/// Past this, a program with a step for each item would be slower to compile than it is to run.
constexpr int64_t most_pieces = 256;

/// The value of an integer scalar, or `?` if it depends on data.
Dim known_number(const Value& scalar) {
  std::optional<Dims> elements = all_elements(scalar);
  return elements ? (*elements)[0] : any_size();
}

}  // namespace

Dims common_sizes(const Dims& a, const Dims& b) {
  FERRULE_ASSERT(a.size() == b.size());
  return map(iota(0, std::ssize(a)), [&](int64_t i) { return a[i] == b[i] ? a[i] : any_size(); });
}

void ListType::admit(const Dims& shape) {
  is_ragged = is_ragged || (written && written->size() != shape.size());
  written = is_ragged ? std::nullopt : LooseShape(common_sizes(written.value_or(shape), shape));
}

ir::Expr variable_for(const ir::TensorInfo& loose, const Origin& origin) {
  Dims shape =
      map(loose.shape, [](const Dim& size) { return size == any_size() ? arith::size_var("size") : size; });
  return ir::make_var("", {loose.dtype, shape}, origin);
}

ir::Expr call_registered(ir::Builder& builder, const char* function, const ir::Exprs& args,
                         const ir::Type& result) {
  ir::Types params = map(args, [](const ir::Expr& arg) {
    const auto* var = arg.as<ir::Var>();
    if (var != nullptr && var->type.as<ir::ArrayType>() != nullptr) return var->type;
    return ir::Type::make(ir::TensorType{info_of(arg).dtype});
  });
  const auto* tensor = result.as<ir::TensorType>();
  ir::Expr var = tensor != nullptr
                     ? variable_for({tensor->dtype, tensor->dims.value_or(Dims())}, builder.origin())
                     : ir::Expr::make(ir::Var{"", result}, builder.origin());
  ir::Expr callee = ir::Expr::make(ir::Extern{function, ir::Type::make(ir::FuncType{{}, params, result})});
  builder.bind(var, ir::Expr::make(ir::Call{callee, args}, builder.origin()));
  return var;
}

List::List(ir::Builder& builder, ListType type) : builder_(&builder), type_(std::move(type)) {
  Dim length = std::exchange(type_.length, 0);
  *this = resize({builder, builder.scalar(length)});
}

List::List(ir::Builder& builder, ListType type, ir::Expr array)
    : builder_(&builder), type_(std::move(type)), items_(std::move(array)) {}

List::List(const Value& rows, LooseShape declared, bool grows)
    : builder_(&rows.builder()),
      type_{rows.dtype(), std::move(declared), sublist(rows.shape(), 1, rows.rank()), rows.dim(0), grows},
      items_(rows) {}

bool List::is_same(const List& other) const {
  auto atoms = [](const List& list) {
    if (const auto* all = std::get_if<Values>(&list.items_)) return atoms_of(*all);
    const auto* rows = std::get_if<Value>(&list.items_);
    return ir::Exprs{rows != nullptr ? rows->atom() : std::get<ir::Expr>(list.items_)};
  };
  return type_ == other.type_ && items_.index() == other.items_.index() && atoms(*this) == atoms(other);
}

List List::with_shape(const LooseShape& shape) const {
  List known = *this;
  LooseShape& declared = known.type_.declared;
  if (!declared) declared = shape;
  if (!shape || shape->size() != declared->size()) return known;
  for (size_t axis = 0; axis < shape->size(); ++axis) {
    if ((*declared)[axis] == any_size()) (*declared)[axis] = (*shape)[axis];
  }
  return known;
}

ir::Type List::array_type(DType dtype) {
  return ir::Type::make(ir::ArrayType{ir::Type::make(ir::TensorType{dtype})});
}

ir::Expr List::as_array() const {
  if (const auto* array = std::get_if<ir::Expr>(&items_)) return *array;
  if (const auto* rows = std::get_if<Value>(&items_))
    return call_registered(*builder_, "ferrule.array_unstack", {rows->atom()}, array_type(type_.dtype));
  ir::Expr array = ir::Expr::make(ir::Var{"", array_type(type_.dtype)});
  builder_->bind(array, ir::Expr::make(ir::Array{}));
  const auto& items = std::get<Values>(items_);
  auto number = [this](const Dim& value) { return Value(*builder_, builder_->scalar(value)); };
  if (!items.empty()) array = change("ferrule.list_resize", array, {number(std::ssize(items))});
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    if (items[i])
      array = change("ferrule.list_set", array, {number(i), items[i], number(arith::boolean(false))});
  }
  return array;
}

ir::Expr List::change(const char* function, const ir::Expr& array, const Values& args) const {
  return call_registered(*builder_, function, concat({array}, atoms_of(args)), array_type(type_.dtype));
}

Dims List::item_shape() const {
  if (type_.is_ragged)
    throw Error(ErrorKind::Unsupported,
                "the list's items differ in rank, and a rank cannot vary at run time");
  if (!type_.written && !type_.declared) {
    throw Error(ErrorKind::Unsupported, "the list is read before anything shows the rank of its items")
        .hint("give it an element_shape");
  }
  List known = *this;
  known.type_.declared = type_.written;
  return known.with_shape(type_.declared).type_.declared.value_or(Dims());
}

Value List::zeros() const {
  Dims shape = item_shape();
  if (contains(shape, any_size())) {
    throw Error(ErrorKind::Value, "an item of the list was never set, and its shape is only known as {}",
                bracketed(shape));
  }
  return ops::broadcast({*builder_, builder_->scalar(arith::integer(type_.dtype, 0))}, shape);
}

std::optional<Values> List::pieces() const {
  if (const auto* items = std::get_if<Values>(&items_)) return *items;
  const auto* rows = std::get_if<Value>(&items_);
  if (rows == nullptr || !is_const(type_.length) || type_.length->value > most_pieces) return std::nullopt;
  return map(iota(0, type_.length->value),
             [&](int64_t i) { return drop_axes(slice_axis(*rows, 0, i, 1), {0}); });
}

Value List::read(const char* function, ir::Exprs args, Dims shape) const {
  Dims sizes = map(item_shape(), [](const Dim& size) { return size == any_size() ? -1 : size; });
  args.push_back(builder_->scalar(arith::integer(type_.dtype, 0)));
  args.push_back(builder_->values(DType::I64, {std::ssize(sizes)}, sizes));
  return {*builder_,
          call_registered(*builder_, function, args, ir::TensorInfo{type_.dtype, std::move(shape)}.type())};
}

Value List::length() const {
  return {*builder_, type_.length != any_size()
                         ? builder_->scalar(type_.length)
                         : call_registered(*builder_, "ferrule.array_length", {as_array()},
                                           ir::TensorInfo{DType::I64}.type())};
}

Value List::get(const Value& index) const {
  if (const auto* rows = std::get_if<Value>(&items_)) return gather(*rows, index, 0);
  if (const auto* items = std::get_if<Values>(&items_)) {
    if (Dim at = known_number(index); is_const(at) && at->value >= 0 && at->value < std::ssize(*items))
      return (*items)[at->value] ? (*items)[at->value] : zeros();
    if (!items->empty() && !contains(item_shape(), any_size())) return gather(stack(), index, 0);
  }
  return read("ferrule.list_get", {as_array(), index.atom()}, item_shape());
}

Value List::stack() const {
  if (const auto* rows = std::get_if<Value>(&items_)) return *rows;
  const auto* items = std::get_if<Values>(&items_);
  if (items != nullptr && !items->empty())
    return ops::stack(map(*items, [this](const Value& item) { return item ? item : zeros(); }), 0);
  if (items != nullptr && !contains(item_shape(), any_size()))
    return broadcast(zeros(), concat({0}, item_shape()));
  return read("ferrule.list_stack", {as_array()}, concat({type_.length}, item_shape()));
}

Value List::join(int64_t axis) const {
  if (std::optional<Values> items = pieces(); items && !items->empty())
    return concatenate(map(*items, [this](const Value& item) { return item ? item : zeros(); }), axis);
  Dims shape = item_shape();
  if (shape[axis] != any_size()) return merge_axes(move_axis(stack(), 0, axis), axis, axis + 2);
  return {*builder_, call_registered(*builder_, "ferrule.list_join", {as_array(), builder_->scalar(axis)},
                                     ir::TensorInfo{type_.dtype, shape}.type())};
}

List List::admitting(const Value& item) const {
  if (item.dtype() != type_.dtype)
    throw Error(ErrorKind::Type, "a list of {} cannot hold {}", type_.dtype, item.dtype());
  if (const LooseShape& declared = type_.declared) {
    Dim fits = arith::boolean(std::ssize(*declared) == item.rank());
    for (int64_t axis = 0; axis < item.rank() && !is_false(fits); ++axis) {
      if ((*declared)[axis] != any_size()) fits = fits && eq((*declared)[axis], item.dim(axis));
    }
    builder_->require(fits, fmt::format("a list of shapes {} cannot hold {}", bracketed(*declared),
                                        bracketed(item.shape())));
  }
  List result = *this;
  result.type_.admit(item.shape());
  return result;
}

List List::set(const Value& index, const Value& item, bool grows) const {
  List result = admitting(item);
  Dim at = known_number(index);
  if (grows)
    result.type_.length =
        at == any_size() || type_.length == any_size() ? any_size() : max(type_.length, at + 1);

  std::optional<Values> items =
      is_const(at) && at->value >= 0 && at->value < most_pieces ? pieces() : std::nullopt;
  if (items && at->value < result.type_.length->value) {
    items->resize(result.type_.length->value);
    result.items_ = with_entry(std::move(*items), at->value, item);
  } else {
    result.items_ = change("ferrule.list_set", as_array(),
                           {index, item, {*builder_, builder_->scalar(arith::boolean(grows))}});
  }
  return result;
}

List List::resize(const Value& length) const {
  List result = *this;
  const Dim& count = result.type_.length = known_number(length);
  std::optional<Values> items =
      is_const(count) && count->value >= 0 && count->value <= most_pieces ? pieces() : std::nullopt;
  if (items) {
    items->resize(count->value);
    result.items_ = std::move(*items);
  } else {
    result.items_ = change("ferrule.list_resize", as_array(), {length});
  }
  return result;
}

List List::append(const Value& item) const { return insert(length(), item); }

List List::insert(const Value& index, const Value& item) const {
  List result = admitting(item);
  if (type_.length != any_size()) result.type_.length = type_.length + 1;
  Dim at = known_number(index);
  std::optional<Values> items = is_const(at) ? pieces() : std::nullopt;
  if (items && at->value >= 0 && at->value <= std::ssize(*items)) {
    items->insert(items->begin() + at->value, item);
    result.items_ = std::move(*items);
  } else {
    result.items_ = change("ferrule.list_insert", as_array(), {index, item});
  }
  return result;
}

List List::erase(const Value& index) const {
  List result = *this;
  if (type_.length != any_size()) result.type_.length = max(type_.length - 1, 0);
  Dim at = known_number(index);
  std::optional<Values> items = is_const(at) ? pieces() : std::nullopt;
  if (items && at->value >= 0 && at->value < std::ssize(*items)) {
    items->erase(items->begin() + at->value);
    result.items_ = std::move(*items);
  } else {
    result.items_ = change("ferrule.list_erase", as_array(), {index});
  }
  return result;
}

}  // namespace ferrule::import
