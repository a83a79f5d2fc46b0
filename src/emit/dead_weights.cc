#include "emit/dead_weights.h"

#include <bit>

#include "ir/op.h"

namespace ferrule::emit {
namespace {

/// Whether some numbers are so small that the product of two underflows, beside others of an ordinary size.
/// `Bits` are the leading ones of an f32.
template <class Bits>
bool has_vanishing_numbers(const runtime::Tensor& tensor) {
  constexpr uint32_t vanishing = std::bit_cast<uint32_t>(0x1p-63F),
                     ordinary = std::bit_cast<uint32_t>(0x1p-20F);
  uint32_t least = UINT32_MAX, most = 0;
  for (Bits bits : std::span(static_cast<const Bits*>(tensor.data), tensor.count())) {
    uint32_t magnitude = uint32_t{bits} << (32 - 8 * sizeof(Bits)) & INT32_MAX;
    least = std::min(least, magnitude - 1);  // 0 wraps around, and does not count.
    most = std::max(most, magnitude);
  }
  return least < vanishing && ordinary <= most;
}

bool is_dead(const ir::Constant& weights) {
  return weights.value.dtype == DType::F32
             ? has_vanishing_numbers<uint32_t>(weights.value)
             : weights.value.dtype == DType::BF16 && has_vanishing_numbers<uint16_t>(weights.value);
}

}  // namespace

void DeadWeights::follow(const ir::Binding& binding) {
  known_[binding.var()] = are_among_arguments(binding.value);
}

bool DeadWeights::slow_down(const ir::Expr& call) {
  auto is_product = [](const ir::Binding& step) {
    return step.value.get<ir::OpCall>().op->fusion == ir::Fusion::Contraction;
  };
  return std::ranges::any_of(call.get<ir::Call>().callee.get<ir::Function>().bindings(), is_product) &&
         are_among_arguments(call);
}

bool DeadWeights::are_among_arguments(const ir::Expr& call) {
  return std::ranges::any_of(arguments_of(call), [&](const ir::Expr& argument) {
    auto [entry, is_new] = known_.try_emplace(argument, false);
    const auto* constant = argument.as<ir::Constant>();
    if (is_new && constant != nullptr) entry->second = is_dead(*constant);
    return entry->second;
  });
}

}  // namespace ferrule::emit
