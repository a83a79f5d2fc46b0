#include "ir/structural.h"

#include <unordered_set>

#include "ir/op.h"
#include "ir/walk.h"
#include "support/hash.h"

namespace ferrule::ir {
namespace {

/// Writes nodes breadth first, so depth costs no stack. A node seen before is written as its number.
class Fingerprinter {
 public:
  Fingerprinter(const Ref& root, bool labelled) : labelled_(labelled) {
    add(root);
    for (size_t next = 0; next < queue_.size(); ++next) {  // NOLINT(modernize-loop-convert): the queue grows.
      Ref node = queue_[next];
      add(node.kind());
      if (labelled_) add(to_string(node.origin()));
      dispatch(node, [this](const auto& fields) { add(fields); });
    }
    number_sizes();
    add_dims();
  }

  std::string bytes;
  Dims sizes;

 private:
  static constexpr size_t most_nodes = 1 << 26;

  void add(Ref node) {
    while (node.as<Let>() != nullptr && node.get<Let>().bindings.empty()) node = Ref(node.get<Let>().body);
    if (!node) return add(int64_t{-1});
    // Whether a constant, a global, a type or a pattern is shared means nothing.
    bool has_identity =
        node.kind() == NodeKind::TypeVar || node.kind() == NodeKind::Var || is_compound(node.kind());
    int64_t number = std::ssize(queue_);
    if (has_identity) number = numbers_.try_emplace(node.identity(), number).first->second;
    if (number == std::ssize(queue_)) queue_.push_back(node);
    if (queue_.size() > most_nodes) throw Error(ErrorKind::Unsupported, "this is too large to compare");
    add(number);
  }

  /// Each definition has variables of its own, even if it shares their nodes with another.
  void add(const Module& module) {
    for_each_field(module, [this](const char*, const auto& definitions) {
      add(definitions.size());
      for (const auto& [name, node] : definitions) {
        add(name);
        add(fingerprint(node, labelled_));
      }
    });
  }

  void add(const Dim& dim) { dims_.push_back(dim); }

  /// A sum lists its terms by the age of their variables. So sizes are numbered where they stand alone,
  /// and any that never do follow by age.
  void number_sizes() {
    std::unordered_set<Dim> seen = {any_size()};
    for (const Dim& dim : dims_) {
      if (dim->op == arith::Op::Var && seen.insert(dim).second) sizes.push_back(dim);
    }
    auto alone = std::ssize(sizes);
    for (const Dim& dim : dims_) {
      if (dim->args.empty() || !seen.insert(dim).second) continue;
      has_formulas_ = true;
      for (const Dim& size : find_all(dim, arith::Op::Var)) {
        if (seen.insert(size).second) sizes.push_back(size);
      }
    }
    std::ranges::sort(sizes.begin() + alone, sizes.end(), {}, age_of);
  }

  static int64_t age_of(const Dim& size) { return size->value; }

  void add_dims() {
    arith::Substitution renamed;
    bool must_rename = has_formulas_ && !std::ranges::is_sorted(sizes, {}, age_of);
    add_scalar(any_size());
    for (const Dim& size : sizes)
      add_scalar(renamed[size] = must_rename ? arith::size_var(size->name) : size);
    for (const Dim& dim : dims_) {
      auto [entry, is_new] = renamed.try_emplace(dim, dim);
      if (is_new && must_rename)
        entry->second = replace_sizes(dim, [&](const Dim& size) { return renamed.at(size); });
      add_scalar(entry->second);
    }
  }

  void add_scalar(const Dim& dim) {
    auto [known, is_new] = scalars_.try_emplace(dim, std::ssize(scalars_));
    add(known->second);
    if (!is_new) return;
    add(dim->op);
    add(dim->dtype);
    if (dim->op == arith::Op::Var) return add(labelled_ ? dim->name : "");
    add(dim->value);
    add(dim->args.size());
    for (const Dim& arg : dim->args) add_scalar(arg);
  }

  void add(const runtime::Tensor& tensor) {
    add(tensor.dtype);
    add(tensor.shape);
    if (tensor.byte_count() <= 64) {
      bytes += tensor.bytes();
    } else {
      add(hash_bytes(tensor.bytes()));
    }
  }

  void add(const OpDef* op) { add(op->name); }
  void add(std::monostate /*open*/) {}

  void add(const Attr& attr) {
    add(attr.index());
    std::visit([this](const auto& value) { add(value); }, attr);
  }

  template <class T>
  void add(const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (node_handle<T>) {
      add(Ref(value));
    } else if constexpr (is_optional<T>) {
      add(value.has_value());
      if (value) add(*value);
    } else if constexpr (std::ranges::range<T>) {
      add(value.size());
      for (const auto& item : value) add(item);
    } else {
      for_each_field(value, [this](const char*, const auto& field, auto... tags) {
        if (labelled_ || !(std::is_same_v<decltype(tags), Label> || ...)) this->add(field);
      });
    }
  }

  bool labelled_, has_formulas_ = false;
  std::vector<Ref> queue_;
  Dims dims_;
  std::unordered_map<const void*, int64_t> numbers_;
  std::unordered_map<Dim, int64_t> scalars_;
};

}  // namespace

std::string fingerprint(const Ref& root, bool labelled) { return Fingerprinter(root, labelled).bytes; }

bool structural_equal(const Ref& a, const Ref& b, FreeVariables free) {
  Fingerprinter left(a, false), right(b, false);
  if (left.bytes != right.bytes) return false;
  // Nothing outside a module can bind its variables.
  if (free == FreeVariables::Pair || a.as<Module>() != nullptr) return true;
  Variables in_a = free_variables(a), in_b = free_variables(b);
  for (size_t i = 0; i < left.sizes.size(); ++i) {
    if (left.sizes[i] != right.sizes[i] && contains(in_a.sizes, left.sizes[i])) return false;
  }
  return in_a.values == in_b.values && in_a.types == in_b.types;
}

uint64_t structural_hash(const Ref& root) { return hash_bytes(fingerprint(root)); }

Dims size_vars(const Ref& root) { return Fingerprinter(root, false).sizes; }

}  // namespace ferrule::ir
