#include "arith/intern.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "support/fork_safe_mutex.h"
#include "support/hash.h"
#include "support/text.h"

namespace ferrule::arith {
namespace {

bool is_infinite(int64_t x) { return x == INT64_MIN || x == INT64_MAX; }

int64_t saturating_add(int64_t a, int64_t b, int64_t on_overflow) {
  int64_t sum = 0;
  return is_infinite(a) || is_infinite(b) || __builtin_add_overflow(a, b, &sum) ? on_overflow : sum;
}

int64_t saturating_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (a == 0 || b == 0) return 0;
  if (!is_infinite(a) && !is_infinite(b) && !__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

Interval below(const Expr& extent) {
  int64_t hi = extent->bounds.hi;
  return {0, hi == INT64_MAX ? hi : std::max<int64_t>(hi, 1) - 1};
}

Interval bounds_of(const Node& node) {
  auto arg = [&](size_t i) { return node.args[i]->bounds; };
  if (node.dtype != DType::I64) return {};
  if (node.op == Op::Const) return {node.value, node.value};
  if (node.opaque) return {};
  switch (node.op) {
    case Op::Lane: return {0, node.lanes - 1};
    case Op::Add:
    case Op::Mul: {
      Interval all = arg(0);
      for (size_t i = 1; i < node.args.size(); ++i) all = node.op == Op::Add ? all + arg(i) : all * arg(i);
      return all;
    }
    case Op::FloorDiv: {
      if (arg(1).lo < 0) return {};
      auto divide = [](int64_t x, int64_t by) {
        return is_infinite(x) ? x : floor_div(x, std::max<int64_t>(by, 1));
      };
      return {std::min(divide(arg(0).lo, arg(1).lo), divide(arg(0).lo, arg(1).hi)),
              std::max(divide(arg(0).hi, arg(1).lo), divide(arg(0).hi, arg(1).hi))};
    }
    case Op::FloorMod: return arg(1).lo < 0 ? Interval{} : below(node.args[1]);
    case Op::Checked: return below(node.args[1]);
    case Op::Min: return {std::min(arg(0).lo, arg(1).lo), std::min(arg(0).hi, arg(1).hi)};
    case Op::Max: return {std::max(arg(0).lo, arg(1).lo), std::max(arg(0).hi, arg(1).hi)};
    case Op::Select:
    case Op::If: return {std::min(arg(1).lo, arg(2).lo), std::max(arg(1).hi, arg(2).hi)};
    case Op::Cast: return node.args[0]->dtype == DType::Bool ? Interval{0, 1} : Interval{};
    default: return {};
  }
}

void derive(Node& node) {
  node.hash =
      hash_combine(static_cast<uint64_t>(node.op) << 8 | static_cast<uint64_t>(node.dtype), node.value);
  node.hash = hash_combine(node.hash, reinterpret_cast<uintptr_t>(node.payload.get()));
  for (const Expr& arg : node.args) {
    node.lanes = std::max(node.lanes, arg->lanes);
    node.opaque = node.opaque || arg->opaque;
    node.newest = std::max(node.newest, arg->newest);
    node.hash = hash_combine(node.hash, arg->hash);
  }
  switch (node.op) {
    case Op::Const:
      node.opaque = node.dtype == DType::I64 && (node.value > index_limit || node.value < -index_limit);
      break;
    case Op::Lane: node.newest = INT64_MAX; break;
    case Op::Checked: node.opaque = false; break;
    case Op::ReduceLanes: node.lanes = 1; [[fallthrough]];
    case Op::Reduce:
    case Op::Read: node.opaque = true; break;
    default: break;
  }
  node.bounds = bounds_of(node);
}

bool same_node(const Node& a, const Node& b) {
  return a.op == b.op && a.dtype == b.dtype && a.lanes == b.lanes && a.value == b.value && a.args == b.args &&
         a.payload == b.payload && a.opaque == b.opaque;
}

struct InternTable {
  struct Entry {
    const Node* node;
    std::weak_ptr<const Node> handle;
  };
  std::unordered_multimap<uint64_t, Entry> entries;

  static InternTable& get() {
    static auto* table = new InternTable;  // Expressions in other statics outlive any destructor.
    return *table;
  }

  static void forget(const Node* node) {
    {
      std::lock_guard lock(fork_safe_mutex<InternTable>());
      auto at = get().entries.equal_range(node->hash).first;
      while (at->second.node != node) ++at;
      get().entries.erase(at);
    }
    // Deleting it may release its operands. They wait their turn, so a long chain needs no stack.
    thread_local std::vector<const Node*>* waiting = nullptr;
    if (waiting != nullptr) return waiting->push_back(node);
    std::vector<const Node*> queue;
    waiting = &queue;
    for (delete node; !queue.empty(); delete node) {
      node = queue.back();
      queue.pop_back();
    }
    waiting = nullptr;
  }
};

Expr make_var(Node node) {
  static std::atomic<int64_t> serial = 0;
  node.op = Op::Var;
  node.value = node.newest = ++serial;
  node.hash = hash_combine(0, node.value);
  return Expr(std::make_shared<const Node>(std::move(node)));
}

}  // namespace

Interval operator+(Interval a, Interval b) {
  return {saturating_add(a.lo, b.lo, INT64_MIN), saturating_add(a.hi, b.hi, INT64_MAX)};
}

Interval operator*(Interval a, Interval b) {
  auto [lo, hi] = std::minmax({saturating_mul(a.lo, b.lo), saturating_mul(a.lo, b.hi),
                               saturating_mul(a.hi, b.lo), saturating_mul(a.hi, b.hi)});
  return {lo, hi};
}

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

Expr intern(Node node) {
  derive(node);
  std::lock_guard lock(fork_safe_mutex<InternTable>());
  auto& entries = InternTable::get().entries;
  for (auto [at, end] = entries.equal_range(node.hash); at != end; ++at) {
    if (!same_node(*at->second.node, node)) continue;
    if (auto alive = at->second.handle.lock()) return Expr(std::move(alive));
  }
  std::shared_ptr<const Node> fresh(new Node(std::move(node)), InternTable::forget);
  entries.emplace(fresh->hash, InternTable::Entry{fresh.get(), fresh});
  return Expr(std::move(fresh));
}

Expr size_var(std::string_view name) {
  return make_var({.name = printable(name), .bounds = {0, index_limit}});
}

Expr index_var(std::string name, const Expr& extent) {
  return make_var({.name = std::move(name), .extent = extent, .bounds = below(extent)});
}

Expr data_var(std::string name, DType dtype, int lanes) {
  return make_var({.dtype = dtype, .lanes = lanes, .name = std::move(name), .opaque = true});
}

Expr lane_index(int lanes) {
  return lanes == 1 ? Expr(0) : intern({.op = Op::Lane, .lanes = lanes, .value = lanes});
}

}  // namespace ferrule::arith
