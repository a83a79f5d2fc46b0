#include "ir/types/op_rule.h"

#include <map>
#include <unordered_set>

#include "ir/builder.h"
#include "ir/text.h"
#include "ir/walk.h"

namespace ferrule::ir {
namespace {

using Results = std::vector<TensorType>;

/// What is known of a tensor that is one or the other.
TensorType either(const TensorType& a, const TensorType& b) {
  TensorType both{a.dtype == b.dtype ? a.dtype : DType::Unknown, std::nullopt, a.rank == b.rank ? a.rank : -1,
                  a.shape_var == b.shape_var ? a.shape_var : Ref()};
  if (a.dims && b.dims && a.rank == b.rank) {
    both.dims = map(iota(0, a.rank),
                    [&](int64_t i) { return (*a.dims)[i] == (*b.dims)[i] ? (*a.dims)[i] : any_size(); });
  }
  return both;
}

class OpInference {
 public:
  OpInference(const OpDef& op, const Attrs& attrs, const Types& operands) : op_(op), operands_(operands) {
    op.require_form(attrs, operands.size());
    attrs_ = map(attrs, [this](const Attr& attr) {
      return map_dims(attr, [this](const Dim& dim) { return name_size(dim); });
    });
    for (size_t i = 0; i < operands.size(); ++i) survey(i);
    // A list of sizes can set a least rank, as an operand can.
    for (const Attr& attr : attrs) {
      if (const auto* dims = std::get_if<Dims>(&attr))
        highest_rank_ = std::max(highest_rank_, std::ssize(*dims));
      if (const auto* ints = std::get_if<Ints>(&attr))
        highest_rank_ = std::max(highest_rank_, std::ssize(*ints));
    }
  }

  Type infer() {
    bool is_known = open_dtypes_ == 0 && open_ranks_ == 0;
    Results results = is_known ? attempt({}, 0, 0) : search();
    Types types = map(results, [this](TensorType result) {
      result.device = device_;
      return Type::make(std::move(result));
    });
    return gives_tuple_ ? Type::make(TupleType{types}) : types[0];
  }

 private:
  /// More operands than this with unknown dtypes are taken to share the last of them.
  static constexpr size_t most_dtypes = 3;

  void survey(size_t i) {
    if (operands_[i].as<Number>() != nullptr) return;
    const auto* tensor = operands_[i].as<TensorType>();
    if (tensor == nullptr)
      throw Error(ErrorKind::Type, "{}: operand {} must be a tensor, not {}", op_.name, i, operands_[i]);
    if (!tensor->device.empty() && !device_.empty() && tensor->device != device_) {
      throw Error(ErrorKind::Value, "{}: the operands are on different devices, {} and {}", op_.name,
                  quote(device_), quote(tensor->device));
    }
    if (device_.empty()) device_ = tensor->device;
    if (tensor->dtype == DType::Unknown) ++open_dtypes_;
    if (tensor->dtype != DType::Unknown && !contains(candidates_, tensor->dtype))
      candidates_.push_back(tensor->dtype);
    if (tensor->rank < 0) ++open_ranks_;
    highest_rank_ = std::max(highest_rank_, tensor->rank);
    knows_only_rank_ = knows_only_rank_ || (!tensor->dims && tensor->rank != 0);
  }

  Dim name_size(const Dim& dim) {
    if (dim == any_size()) return arith::size_var("?");
    if (!is_const(dim)) std::ranges::copy(find_all(dim, arith::Op::Var), std::inserter(given_, given_.end()));
    return dim;
  }

  /// Operands with one shape variable get the same symbols.
  Dims shape_for(const TensorType& tensor, int64_t rank) {
    if (tensor.dims) return map(*tensor.dims, [this](const Dim& dim) { return name_size(dim); });
    Dims shape = map(iota(0, rank), [this](int64_t) { return name_size(any_size()); });
    return tensor.shape_var ? shape_vars_.try_emplace(tensor.shape_var, shape).first->second : shape;
  }

  /// The first operand of unknown rank gets `first_rank`, and any others get `other_rank`.
  Results attempt(const std::vector<DType>& dtypes, int64_t first_rank, int64_t other_rank) {
    shape_vars_.clear();
    size_t next_dtype = 0;
    Exprs args = map(operands_, [&](const Type& type) {
      const auto* tensor = type.as<TensorType>();
      if (tensor == nullptr) return Expr(type);  // A number.
      DType dtype =
          tensor->dtype != DType::Unknown ? tensor->dtype : dtypes[std::min(next_dtype++, most_dtypes - 1)];
      int64_t rank = tensor->rank >= 0 ? tensor->rank : std::exchange(first_rank, other_rank);
      return make_var("", {dtype, shape_for(*tensor, rank)});
    });
    if (!op_.expand) {
      std::vector<Require> deferred;
      return {describe(apply_rule(settle({&op_, attrs_, std::move(args)}), deferred))};
    }
    Expr result = Builder().call(op_, attrs_, std::move(args));
    gives_tuple_ = result.as<Tuple>() != nullptr;
    return map(gives_tuple_ ? result.get<Tuple>().items : Exprs{result},
               [this](const Expr& atom) { return describe(info_of(atom)); });
  }

  TensorType describe(const TensorInfo& info) const {
    TensorType type{info.dtype, {}, info.rank()};
    for (const auto& [var, shape] : shape_vars_) {
      if (shape == info.shape && (!shape.empty() || open_ranks_ > 0)) type.shape_var = var;
    }
    Dims dims = map(info.shape, [this](const Dim& dim) {
      return replace_sizes(dim,
                           [this](const Dim& size) { return given_.contains(size) ? size : any_size(); });
    });
    if (!knows_only_rank_ || !contains(dims, any_size())) type.dims = std::move(dims);
    return type;
  }

  /// Returns false if the dtypes are at fault, so that no other rank will do.
  bool record(const std::vector<DType>& dtypes, int64_t first_rank, int64_t other_rank) {
    try {
      Results results = attempt(dtypes, first_rank, other_rank);
      if (agreed_ && agreed_->size() != results.size())
        throw Error(ErrorKind::Value, "{}: how many results it has depends on a rank that is unknown",
                    op_.name);
      ++successes_;
      working_ranks_ = {first_rank, other_rank};
      if (!agreed_) agreed_ = results;
      for (size_t i = 0; i < results.size(); ++i) (*agreed_)[i] = either((*agreed_)[i], results[i]);
      return true;
    } catch (const Error& error) {
      std::string_view text = error.what();
      auto [at, is_new] =
          failures_.try_emplace(std::string(text.substr(0, text.find('\n'))), error.kind(), 0);
      ++at->second.second;
      return error.kind() != ErrorKind::Type;
    }
  }

  /// Goes past the known ranks, and on until two have worked: results that can differ then have. Shapes do
  /// not depend on dtypes, so that is done once. Returns false if no rank works, whatever the dtypes.
  bool try_ranks(const std::vector<DType>& dtypes) {
    if (agreed_) {
      record(dtypes, working_ranks_.first, working_ranks_.second);
      return true;
    }
    int64_t worked = 0;
    for (int64_t rank = 0; rank <= max_rank && (worked < 2 || rank <= highest_rank_ + 2); ++rank) {
      int64_t before = successes_;
      if (!record(dtypes, rank, rank) || open_ranks_ == 0) return true;
      for (int64_t other = 0; other < 3 && open_ranks_ > 1; ++other) record(dtypes, rank, other);
      worked += successes_ > before ? 1 : 0;
    }
    return worked > 0;
  }

  Results search() {
    std::vector<size_t> choice(std::min(open_dtypes_, most_dtypes));
    for (bool more = true; more;) {
      more =
          try_ranks(map(choice, [this](size_t i) { return candidates_[i]; })) &&
          std::ranges::any_of(choice, [this](size_t& i) { return (i = (i + 1) % candidates_.size()) != 0; });
    }
    if (agreed_) return *agreed_;
    // Some rule wants what was not tried, such as a fixed size. The compile will have the real thing.
    auto commonest = std::ranges::max_element(failures_, {}, [](const auto& entry) {
      auto [kind, count] = entry.second;
      return std::tuple(kind == ErrorKind::Unsupported, kind != ErrorKind::Type, count);
    });
    if (commonest->second.first == ErrorKind::Unsupported) return {TensorType{}};
    Error error(commonest->second.first, "{}", commonest->first);
    for (size_t i = 0; i < operands_.size(); ++i) error.note(fmt::format("operand {}: {}", i, operands_[i]));
    throw Error(error);
  }

  const OpDef& op_;
  const Types& operands_;
  Attrs attrs_;
  std::string device_;
  size_t open_dtypes_ = 0, open_ranks_ = 0;
  int64_t highest_rank_ = 0;
  bool knows_only_rank_ = false, gives_tuple_ = false;
  std::vector<DType> candidates_ = {DType::F32, DType::F64, DType::I32, DType::I64, DType::Bool};
  std::unordered_set<Dim> given_;
  std::unordered_map<Ref, Dims> shape_vars_;

  std::optional<Results> agreed_;
  int64_t successes_ = 0;
  std::pair<int64_t, int64_t> working_ranks_;
  std::map<std::string, std::pair<ErrorKind, int>> failures_;
};

}  // namespace

Type infer_op(const OpDef& op, const Attrs& attrs, const Types& operands) {
  return OpInference(op, attrs, operands).infer();
}

}  // namespace ferrule::ir
