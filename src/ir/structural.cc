#include "ir/structural.h"

#include <unordered_map>

#include "ir/op.h"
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
  }

  std::string bytes;
  Dims sizes;

 private:
  void add(const Ref& node) {
    if (!node) return add(int64_t{-1});
    // Whether a constant or a type is shared means nothing.
    bool has_identity = node.kind() == NodeKind::TypeVar ||
                        (node.kind() >= NodeKind::Var && node.kind() != NodeKind::Constant);
    int64_t number = std::ssize(queue_);
    if (has_identity) number = numbers_.try_emplace(node.identity(), number).first->second;
    if (number == std::ssize(queue_)) queue_.push_back(node);
    add(number);
  }

  void add(const Dim& dim) {
    auto [known, is_new] = numbers_.try_emplace(&*dim, std::ssize(numbers_));
    add(known->second);
    if (!is_new) return;
    add(dim->op);
    add(dim->dtype);
    if (dim->op == arith::Op::Var) {
      sizes.push_back(dim);
      if (labelled_) add(dim->name);
    } else {
      add(dim->value);
      add(dim->args);
    }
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

  void add(const Attr& attr) {
    std::visit([this](const auto& value) { add(value); }, attr);
  }

  template <class T>
  void add(const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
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

  bool labelled_;
  std::vector<Ref> queue_;
  std::unordered_map<const void*, int64_t> numbers_;
};

}  // namespace

std::string fingerprint(const Ref& root, bool labelled) { return Fingerprinter(root, labelled).bytes; }

Dims size_vars(const Ref& root) { return Fingerprinter(root, false).sizes; }

}  // namespace ferrule::ir
