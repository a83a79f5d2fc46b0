// Between two roundings to 8 bits, an activation has only 256 inputs. Each call that depends on nothing but
// one tensor of bytes is therefore made a second time, on a vector of all the bytes. That is a constant, and
// is dropped unless a lookup comes to use it.

#include "ops/core/layout.h"
#include "ops/quant/decode.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

bool holds_levels(const Value& x) { return is_integer(x.dtype()) && byte_size(x.dtype()) == 1; }

class Tabulator {
 public:
  explicit Tabulator(const Target& target) : permutes_(target.vector_bytes == 64) {}

  Value rewrite(const Site& site) {
    if (site.call.op->fusion != ir::Fusion::Elementwise || site.call.op->is_custom ||
        ir::match<ops::Broadcast>(&site.call))
      return {};
    Function whole{.is_costly = contains(costly, site.call.op->name)};
    Values tables;
    for (const Value& operand : site.operands) {
      if (as_number(operand)) {
        tables.push_back(reshape(operand, {}));
        continue;
      }
      std::optional<Function> part = function_for(operand);
      if (!part || (whole.source && part->source.atom() != whole.source.atom())) return {};
      whole.source = part->source;
      whole.is_costly = whole.is_costly || part->is_costly;
      whole.is_rounded = whole.is_rounded || part->is_rounded;
      tables.push_back(part->table);
    }
    if (!whole.source || whole.source.shape() != info_of(site.var).shape) return {};
    whole.table = site.repeat(tables);
    whole.is_rounded = whole.is_rounded || (whole.is_costly && holds_levels(whole.table));
    DType dtype = whole.table.dtype(), entry = permutes_           ? DType::U8
                                               : is_integer(dtype) ? DType::I32
                                                                   : DType::F32;
    bool fits =
        permutes_ ? holds_levels(whole.table) : dtype == entry || (is_integer(dtype) && byte_size(dtype) < 4);
    Value result = whole.is_rounded && fits
                       ? cast(dtype, call(ops::LookUp{}, {whole.source, cast(entry, whole.table)}))
                       : site.repeat(site.operands);
    functions_.try_emplace(result.atom(), whole);
    return result;
  }

 private:
  static inline const std::vector<std::string> costly = {"exp", "log",  "log1p", "expm1", "tanh",
                                                         "erf", "erfc", "pow",   "sin",   "cos"};

  /// A tensor whose elements are those of `table`, at the bytes of `source`.
  struct Function {
    Value source, table;
    bool is_costly = false;
    bool is_rounded = false;  ///< To bytes, after what is costly.
  };

  std::optional<Function> function_for(const Value& x) const {
    if (auto known = functions_.find(x.atom()); known != functions_.end()) return known->second;
    if (!holds_levels(x) || x.builder().is_constant(x.atom())) return std::nullopt;
    return Function{x, cast(x.dtype(), ops::positions(x.builder(), ops::LookUp::levels))};
  }

  bool permutes_;  ///< The CPU looks up bytes in its registers. Others gather whole words from memory.
  std::unordered_map<ir::Expr, Function> functions_;
};

}  // namespace

ir::Function tabulate(const ir::Function& function, const Target& target) {
  Tabulator tabulator(target);
  return target.is_gpu() ? function
                         : rewrite_calls(function, [&](const Site& site) { return tabulator.rewrite(site); });
}

}  // namespace ferrule::passes
