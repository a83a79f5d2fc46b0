#include "ir/op.h"

#include <deque>

#include "support/fork_safe_mutex.h"

namespace ferrule::ir {
namespace {

/// Holds the lock on the operators while it lives.
struct OpRegistry {
  std::lock_guard<std::mutex> lock{fork_safe_mutex<OpRegistry>()};
  std::map<std::string, const OpDef*, std::less<>>& by_name = state().first;
  std::deque<OpDef>& all = state().second;  ///< Never freed, as calls point to them.

  static std::pair<std::map<std::string, const OpDef*, std::less<>>, std::deque<OpDef>>& state() {
    static auto* kept = new std::remove_reference_t<decltype(state())>;
    return *kept;
  }
};

/// The size that two unrelated sizes broadcast to: the first, among all that went into either, that is not 1.
/// Each is listed once and in a fixed order, so broadcasting again and again does not grow the formula.
Dim first_not_one(const Dim& a, const Dim& b) {
  Dims sizes;
  for (Dim rest : {a, b}) {
    for (; rest->op == arith::Op::Select && rest->args[0] == eq(rest->args[2], 1); rest = Dim(rest->args[1]))
      sizes.push_back(rest->args[2]);
    sizes.push_back(rest);
  }
  std::ranges::stable_sort(sizes, std::greater(), [](const Dim& size) { return size->newest; });
  Dims seen = {sizes[0]};
  Dim size = sizes[0];
  for (const Dim& next : sizes) {
    if (!contains(seen, next)) size = select(eq(seen.emplace_back(next), 1), size, next);
  }
  return size;
}

}  // namespace

const OpDef* find_op(std::string_view name) {
  OpRegistry ops;
  auto found = ops.by_name.find(name);
  return found == ops.by_name.end() ? nullptr : found->second;
}

const OpDef& op_named(std::string_view name) {
  const OpDef* op = find_op(name);
  FERRULE_ASSERT(op != nullptr);
  return *op;
}

bool register_op(OpDef op, bool replace) {
  OpRegistry ops;
  const OpDef*& entry = ops.by_name[op.name];
  if (entry != nullptr && !(replace && entry->is_custom)) {
    throw Error(ErrorKind::Value, "there is already an operator {}", quote(op.name))
        .hint(entry->is_custom ? "replace=True replaces it" : "it is built in, so choose another name");
  }
  entry = &ops.all.emplace_back(std::move(op));
  return true;
}

void unregister_op(std::string_view name) {
  OpRegistry ops;
  auto found = ops.by_name.find(name);
  if (found == ops.by_name.end() || !found->second->is_custom)
    throw Error(ErrorKind::Value, "no operator {} has been registered", quote(name));
  ops.by_name.erase(found);
}

const OpDef* find_stand_in(std::string_view node) {
  OpRegistry ops;
  auto found = std::ranges::find_if(
      ops.by_name, [&](const auto& entry) { return contains(entry.second->stands_for, node); });
  return found == ops.by_name.end() ? nullptr : found->second;
}

std::vector<std::string> op_names() {
  std::vector<std::string> names = map(OpRegistry().by_name, [](const auto& entry) { return entry.first; });
  std::erase_if(names, [](const std::string& name) { return name.starts_with('_') || contains(name, '.'); });
  return names;
}

TemporaryOp::TemporaryOp() {
  static int64_t serial = 0;
  OpRegistry ops;
  name = fmt::format("_custom{}", ++serial);
  is_custom = true;
  ops.by_name[name] = this;
}

TemporaryOp::~TemporaryOp() { OpRegistry().by_name.erase(name); }

size_t OpDef::attr_position(std::string_view attribute) const {
  auto found = std::ranges::find(attrs, attribute, &AttrSpec::name);
  if (found != attrs.end()) return found - attrs.begin();
  throw Error(ErrorKind::Type, "{} has no attribute {}; it has [{}]", name, quote(attribute),
              join(attrs, ", ", [](const AttrSpec& spec) { return spec.name; }));
}

void OpDef::require_form(const Attrs& given, size_t operands) const {
  if (operands < min_operands || operands > max_operands) {
    throw Error(ErrorKind::Type, "{} takes {}{} operand{}, but was given {}", name, min_operands,
                min_operands == max_operands ? "" : fmt::format(" to {}", max_operands),
                max_operands == 1 ? "" : "s", operands);
  }
  if (given.size() != attrs.size())
    throw Error(ErrorKind::Type, "{} has {} attributes, but was given {}", name, attrs.size(), given.size());
  for (size_t i = 0; i < attrs.size(); ++i) {
    if (!attrs[i].admits(given[i]))
      throw Error(ErrorKind::Type, "{}: attribute {} has the wrong type", name, attrs[i].name);
  }
}

void TypeContext::defer(const Dim& condition, std::string message) {
  if (is_false(condition)) throw error("{}", message);
  deferred_.push_back({condition, std::move(message)});
}

Dim TypeContext::unify(const Dim& a, const Dim& b, std::string_view what) {
  require(eq(a, b), "{} differ: {} vs {}", what, a, b);
  return is_const(b) || b->args.size() < a->args.size() ? b : a;
}

Dims TypeContext::broadcast(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Dims result = a;
  for (size_t i = 0, skipped = a.size() - b.size(); i < b.size(); ++i) {
    const Dim &x = a[skipped + i], &y = b[i];
    if (x == y || y == 1) continue;
    // A fixed size decides, as it is not 1. So does a size that the other is a clamped copy of.
    auto decides = [](const Dim& size, const Dim& other) {
      return other == 1 || (is_const(size) && size != 1) ||
             (other->op == arith::Op::Min && contains(other->args, size));
    };
    Dim size = decides(x, y) ? x : decides(y, x) ? y : first_not_one(x, y);
    require((eq(x, size) || eq(x, 1)) && (eq(y, size) || eq(y, 1)),
            "shapes {} and {} do not broadcast: {} vs {}", bracketed(a), bracketed(b), x, y);
    result[skipped + i] = size;
  }
  return result;
}

DType TypeContext::common_dtype(size_t first) const {
  DType dtype = operands_[first].dtype;
  for (size_t i = first; i < operands_.size(); ++i) {
    if (operands_[i].dtype != dtype)
      throw Error(ErrorKind::Type, "dtypes differ: {} vs {}", dtype, operands_[i].dtype);
  }
  return dtype;
}

void TypeContext::require_dtype(bool holds, size_t operand, std::string_view wanted) const {
  if (!holds)
    throw Error(ErrorKind::Type, "operand {} must be {}, not {}", operand, wanted, operands_[operand].dtype);
}

void TypeContext::require_rank(size_t operand, int64_t at_least) const {
  if (operands_[operand].rank() >= at_least) return;
  throw error("operand {} needs at least {} axes but has {}", operand, at_least, operands_[operand].rank());
}

void TypeContext::require_axis(int64_t axis, int64_t rank) const {
  if (axis < 0 || axis >= rank) throw error("axis {} is out of range for rank {}", axis, rank);
}

void TypeContext::require_length(size_t length, int64_t count, std::string_view attribute) const {
  if (static_cast<int64_t>(length) != count)
    throw error("{} has {} entries, where {} are needed", attribute, length, count);
}

}  // namespace ferrule::ir
