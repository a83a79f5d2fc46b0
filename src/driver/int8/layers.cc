#include "driver/int8/layers.h"

#include <cmath>
#include <unordered_set>

#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/matmul.h"
#include "ops/quant/quantize.h"
#include "passes/rewrite.h"

namespace ferrule::driver::int8 {
namespace {

class Surveyor {
 public:
  /// A function is met before those within it, which may use its constants.
  ir::Let visit(const ir::Let& block) {
    std::unordered_map<ir::Expr, size_t> stage_of_input;
    for (const ir::Binding& binding : block.bindings) {
      const auto* call = binding.value.as<ir::OpCall>();
      if (call == nullptr) {
        passes::map_blocks(binding.value, [this](const ir::Let& inner) { return visit(inner); });
      } else if (!follow_constant(binding, *call)) {
        consider(binding, *call, stage_of_input);
      }
    }
    return block;
  }

  Survey finish(const ir::Evaluator& evaluate) {
    for (Stage& stage : survey_.stages) {
      for (Layer& layer : stage.layers) wanted_.push_back(matrix_of(layer, stage.is_lookup).atom());
    }
    std::vector<runtime::Tensor> weights =
        wanted_.empty() ? std::vector<runtime::Tensor>() : evaluate(constants_.finish({}, wanted_, {}));
    auto next = weights.begin();
    for (Stage& stage : survey_.stages) {
      for (Layer& layer : stage.layers) layer.weights = *next++;
      std::erase_if(stage.layers, [&](const Layer& layer) {
        std::span all(layer.row(0).data(), layer.weights.count());
        return !std::ranges::all_of(all, [](float x) { return std::isfinite(x); }) &&
               leave(layer.binding, "their weights are not all finite");
      });
    }
    std::erase_if(survey_.stages, [](const Stage& stage) { return stage.layers.empty(); });
    return std::move(survey_);
  }

 private:
  /// Null unless it depends on constants alone.
  ir::Expr as_constant(const ir::Expr& atom) const {
    auto found = known_.find(atom);
    return found != known_.end() ? found->second : atom.as<ir::Constant>() != nullptr ? atom : ir::Expr();
  }

  bool follow_constant(const ir::Binding& binding, const ir::OpCall& call) {
    ir::Exprs args = map(call.args, [this](const ir::Expr& arg) { return as_constant(arg); });
    if (contains(args, ir::Expr()) || !has_fixed_attrs(call)) return false;
    known_[binding.var()] = constants_.call(*call.op, call.attrs, args);
    bool widens_levels = ir::match<ops::Cast>(&call) && is_integer(info_of(call.args[0]).dtype);
    if (widens_levels || ir::match<ops::Dequantize>(&call) ||
        std::ranges::any_of(call.args, [this](const ir::Expr& arg) { return quantised_.contains(arg); }))
      quantised_.insert(binding.var());
    return true;
  }

  bool leave(const ir::Binding& binding, const char* reason) {
    survey_.left_alone[reason].push_back(binding.value.origin());
    return true;
  }

  void consider(const ir::Binding& binding, const ir::OpCall& call,
                std::unordered_map<ir::Expr, size_t>& stage_of_input) {
    constexpr int64_t smallest_table = 1 << 14, fewest_channels_in_a_group = 4;
    std::optional<ops::Take> take = ir::match<ops::Take>(&call);
    std::optional<ops::Conv> conv = ir::match<ops::Conv>(&call);
    if (!take && !conv && !ir::match<ops::Matmul>(&call)) return;
    const ir::Expr& weights = call.args[take ? 0 : 1];
    ir::TensorInfo w = info_of(weights);
    if (!as_constant(weights) || accumulator_of(w.dtype) != DType::F32 || w.count() == 0) return;
    if (take && (take->axis != 0 || w.rank() != 2 || w.count()->value < smallest_table)) return;
    if (quantised_.contains(weights) && leave(binding, "they are quantised already")) return;
    if (take) return survey_.stages.push_back({{{binding}}, /*is_lookup=*/true});

    bool suits = conv ? conv->groups == 1 || w.dim(-2)->value % fewest_channels_in_a_group == 0
                      : w.count() == w.dim(-2) * w.dim(-1);
    if (!suits && leave(binding, "they are faster in floats")) return;
    auto [entry, is_new] = stage_of_input.try_emplace(call.args[0], survey_.stages.size());
    if (is_new) survey_.stages.emplace_back();
    survey_.stages[entry->second].layers.push_back({binding, {}, conv, w.dim(-2)->value});
  }

  ops::Value matrix_of(const Layer& layer, bool is_lookup) {
    ops::Value weights(constants_, as_constant(layer.call().args[is_lookup ? 0 : 1]));
    return reshape(cast(DType::F32, weights), {weights.count() / weights.dim(-1), weights.dim(-1)});
  }

  ir::Builder constants_;
  std::unordered_map<ir::Expr, ir::Expr> known_;
  std::unordered_set<ir::Expr> quantised_;
  ir::Exprs wanted_;
  Survey survey_;
};

ir::Let replace_within(const ir::Let& block, const std::unordered_map<ir::Expr, Replacement>& replacements) {
  ir::Let result{{}, block.body};
  for (const ir::Binding& binding : block.bindings) {
    const auto* call = binding.value.as<ir::OpCall>();
    auto found = call != nullptr ? replacements.find(binding.var()) : replacements.end();
    if (found == replacements.end()) {
      auto replace = [&](const ir::Let& inner) { return replace_within(inner, replacements); };
      result.bindings.push_back({binding.pattern, passes::map_blocks(binding.value, replace)});
      continue;
    }
    ir::Builder builder;
    builder.set_origin(binding.value.origin());
    ir::Expr written = builder.block([&] {
      ops::Value y =
          found->second(map(call->args, [&](const ir::Expr& arg) { return ops::Value(builder, arg); }));
      return cast(info_of(binding.var()).dtype, y).atom();
    });
    const auto& steps = written.get<ir::Let>();
    result.bindings.insert(result.bindings.end(), steps.bindings.begin(), steps.bindings.end());
    result.bindings.push_back({binding.pattern, steps.body});
  }
  return result;
}

}  // namespace

bool Layer::may_use_winograd() const {
  constexpr int64_t fewest_channels = 16;
  auto is_one = [](int64_t step) { return step == 1; };
  return conv && conv->groups == 1 && depth() > channels &&
         std::min(channels, columns()) >= fewest_channels &&
         std::ranges::all_of(concat(conv->strides, conv->dilations), is_one);
}

bool Stage::works_by_rows() const {
  return std::ranges::all_of(layers, [](const Layer& layer) {
    const std::optional<ops::Conv>& conv = layer.conv;
    return !conv || (conv->groups == 1 && layer.depth() == layer.channels && !conv->is_padded() &&
                     std::ranges::max(conv->strides) == 1);
  });
}

Survey find_stages(const ir::Module& module, const ir::Evaluator& evaluate) {
  Surveyor surveyor;
  for (const auto& [name, function] : module.functions)
    passes::map_blocks(function, [&](const ir::Let& body) { return surveyor.visit(body); });
  return surveyor.finish(evaluate);
}

ir::Module replace_layers(ir::Module module, const std::unordered_map<ir::Expr, Replacement>& replacements) {
  for (auto& [name, function] : module.functions)
    function =
        passes::map_blocks(function, [&](const ir::Let& body) { return replace_within(body, replacements); });
  return module;
}

}  // namespace ferrule::driver::int8
