#include "kernels/generators.h"

#include "kernels/cpu/attention.h"
#include "kernels/cpu/auto_schedule.h"
#include "kernels/cpu/block_panels.h"
#include "kernels/cpu/depthwise.h"
#include "kernels/cpu/packed_ops.h"
#include "kernels/cpu/scatter.h"
#include "kernels/cpu/softmax_chain.h"
#include "kernels/cpu/transposing.h"
#include "kernels/cpu/winograd_weights.h"
#include "kernels/gpu/attention.h"
#include "kernels/gpu/contraction.h"
#include "kernels/gpu/rows.h"
#include "kernels/gpu/scatter.h"
#include "kernels/gpu/transposing.h"
#include "ops/core/indexing.h"

namespace ferrule::kernels {
namespace {

std::string kind_of(const ir::OpCall& call, DType result) {
  DType dtype = call.args.empty() ? result : info_of(call.args[0]).dtype;
  std::optional<Packed> packed = ir::match<PackedMatmul>(&call);
  if (!packed) packed = ir::match<PackedConv>(&call);
  if (!packed || packed->interleave == 1) return to_string(dtype);
  if (packed->by_matrices) return fmt::format("{}_matrices", dtype);
  return call.args.size() > 2 ? "split_pairs"
         : packed->in_pairs   ? "pairs"
                              : fmt::format("{}x{}", dtype, packed->interleave);
}

bool has_depthwise_anchor(const Group& group, const Target& target) {
  return is_depthwise(*group.anchor(), target);
}
bool is_opaque(const Group& group, const Target& /*target*/) { return group.is_opaque(); }
bool reads_crosswise(const Group& group, const Target& target) {
  return group.anchor() == nullptr && is_transposing(group.assignment(), target);
}

template <class Op>
Inlining packed_inlines(const ir::OpCall& anchor, size_t operand, const Target& target) {
  return operand == 0 ? ir::decode_attrs<Op>(anchor.attrs).left_inlining(anchor, target) : Inlining::Decoding;
}

Inlining weights_inline(const ir::OpCall& /*anchor*/, size_t operand, const Target& /*target*/) {
  return operand == 0 ? Inlining::Nothing : Inlining::Decoding;
}

Inlining left_layout_inlines(const ir::OpCall& /*anchor*/, size_t operand, const Target& /*target*/) {
  return operand == 0 ? Inlining::Layout : Inlining::Nothing;
}

Inlining plain_panels_inline(const ir::OpCall& /*anchor*/, size_t operand, const Target& /*target*/) {
  return operand == 2 ? Inlining::Decoding : Inlining::Nothing;
}

bool is_for(const Generator& generator, const ir::OpCall* anchor) {
  return generator.anchor != nullptr && anchor != nullptr && anchor->op->name == generator.anchor;
}

bool takes(const Generator& row, const Group& group, const OperandKinds& kinds, const Target& target) {
  auto is_accepted = [&](const std::string& kind) { return contains(row.accepts, kind); };
  bool fits_anchor = row.anchor == nullptr ||
                     (is_for(row, group.anchor()) && group.leading().empty() == (row.find_chain == nullptr));
  return row.on_gpu == target.is_gpu() && fits_anchor && std::ranges::all_of(kinds, is_accepted) &&
         (row.takes == nullptr || row.takes(group, target));
}

template <class Op>
void write_anchor(loop::Builder& b, const Group& group, const Target& target) {
  ir::decode_attrs<Op>(group.anchor()->attrs).generate(b, group, target);
}

void write_own_loops(loop::Builder& b, const Group& group, const Target& /*target*/) { group.emit_anchor(b); }

void write_transposing(loop::Builder& b, const Group& group, const Target& target) {
  lower_transposing(b, group.assignment(), target, Threading::Parallel);
}

void write_by_schedule(loop::Builder& b, const Group& group, const Target& target) {
  lower_scheduled(b, group.assignment(), target, Threading::Parallel);
}

void write_by_rows(loop::Builder& b, const Group& group, const Target& /*target*/) {
  gpu::lower_by_rows(b, group.assignment());
}

std::vector<Generator> make_table() {
  constexpr bool on_cpu = false, on_gpu = true, turns = true;
  const OperandKinds f32 = {"f32"}, floats = {"f32", "f64"}, halves = {"f16", "bf16"},
                     wide = {"f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"},
                     packed = concat(wide, {"u8x4", "i8x4", "i8x8", "i16x2"}), in_lanes = {"f32x2", "f32x4"},
                     alone = concat(concat(packed, in_lanes), {"pairs", "split_pairs", "bf16x2", "bf16x4",
                                                               "u8_matrices", "bf16_matrices"}),
                     numbers = concat(wide, halves), all = concat(numbers, {"bool"});
  constexpr auto matmul = write_anchor<PackedMatmul>, winograd_output = write_anchor<WinogradOutput>;
  return {
      {"scatter", on_cpu, ops::ScatterNd::name, all, generate_scatter, nullptr, nullptr, scatter_inlines},
      {"loops", on_cpu, nullptr, all, write_own_loops, is_opaque},
      {"matmul", on_cpu, PackedMatmul::name, alone, matmul, nullptr, nullptr, packed_inlines<PackedMatmul>,
       turns},
      {"packing_matmul", on_cpu, PackingMatmul::name, floats, write_anchor<PackingMatmul>, nullptr, nullptr,
       left_layout_inlines, turns},
      {"convolution_by_bands", on_cpu, PackedConv::name, alone, write_anchor<PackedConv>,
       PackedConv::computes_image},
      {"convolution", on_cpu, PackedConv::name, alone, write_anchor<PackedConv>, nullptr, nullptr,
       packed_inlines<PackedConv>, turns},
      {"block_matmul",
       on_cpu,
       BlockMatmul::name,
       {"i32"},
       write_anchor<BlockMatmul>,
       nullptr,
       nullptr,
       weights_inline},
      {"attention", on_cpu, ops::Attention::name, floats, generate_attention, nullptr, nullptr,
       attention_inlines},
      {"softmax_chain", on_cpu, PackedMatmul::name, packed, matmul, nullptr, find_softmax_chain},
      {"winograd_input", on_cpu, WinogradInput::name, {"f32", "i16"}, write_anchor<WinogradInput>},
      {"winograd_output",
       on_cpu,
       WinogradOutput::name,
       {"f32", "i32"},
       winograd_output,
       nullptr,
       nullptr,
       plain_panels_inline},
      {"winograd_products",
       on_cpu,
       WinogradProducts::name,
       {"f32", "i16"},
       write_anchor<WinogradProducts>,
       nullptr,
       nullptr,
       weights_inline},
      {"winograd_by_blocks", on_cpu, WinogradOutput::name, concat(in_lanes, {"f32", "i16", "i16x2", "i32"}),
       winograd_output, nullptr, find_winograd_chain},
      {"depthwise", on_cpu, ops::Conv::name, wide, generate_depthwise, has_depthwise_anchor},
      {"pointwise_depthwise", on_cpu, ops::Conv::name, concat(concat(packed, in_lanes), {"pairs"}),
       generate_depthwise, has_depthwise_anchor, find_separable_chain},
      {"transposing", on_cpu, nullptr, numbers, write_transposing, reads_crosswise},
      {"scheduled", on_cpu, nullptr, all, write_by_schedule},

      {.name = "gpu_scatter",
       .on_gpu = on_gpu,
       .anchor = gpu::Scatter::name,
       .accepts = all,
       .variants = gpu::scatter_by_places},
      {"gpu_loops", on_gpu, nullptr, all, write_own_loops, is_opaque},
      {.name = "gpu_tensor_attention",
       .on_gpu = on_gpu,
       .anchor = ops::Attention::name,
       .accepts = halves,
       .variants = gpu::attend_on_tensor_cores,
       .takes_layer = gpu::suits_attention},
      {.name = "gpu_attention",
       .on_gpu = on_gpu,
       .anchor = ops::Attention::name,
       .accepts = concat(floats, halves),
       .variants = gpu::attend_by_teams,
       .takes_layer = gpu::suits_attention},
      {.name = "gpu_vectors",
       .on_gpu = on_gpu,
       .accepts = concat(floats, halves),
       .variants = gpu::multiply_vectors},
      {.name = "gpu_warpgroups",
       .on_gpu = on_gpu,
       .accepts = halves,
       .variants = gpu::multiply_in_warpgroups},
      {.name = "gpu_tensor_cores",
       .on_gpu = on_gpu,
       .accepts = concat(halves, f32),
       .variants = gpu::multiply_on_tensor_cores},
      {.name = "gpu_registers", .on_gpu = on_gpu, .accepts = numbers, .variants = gpu::multiply_in_registers},
      {.name = "gpu_transposing",
       .on_gpu = on_gpu,
       .accepts = numbers,
       .variants = gpu::transpose_by_squares},
      {"gpu_rows", on_gpu, nullptr, all, write_by_rows},
  };
}

}  // namespace

const std::vector<Generator>& all_generators() {
  static const std::vector<Generator> table = make_table();
  return table;
}

std::vector<std::pair<const Generator*, Variant>> variants_for(const Group& group, const Target& target) {
  OperandKinds kinds = operand_kinds(group);
  std::vector<std::pair<const Generator*, Variant>> found;
  Expr is_left = arith::boolean(true);
  Exprs unserved;  // Conditions that hold wherever `is_left` does.
  for (const Generator& row : all_generators()) {
    if (!takes(row, group, kinds, target)) continue;
    auto write = [&row, &group, &target](loop::Builder& b) { row.write(b, group, target); };
    for (Variant& variant : row.variants != nullptr ? row.variants(group, target)
                                                    : Variants{{"", arith::boolean(true), write}}) {
      Expr own = std::exchange(variant.serves, is_left && variant.serves);
      if (!is_false(variant.serves)) found.emplace_back(&row, variant);
      // Other devices pass it over, so it leaves all its sizes to later rows too.
      if (variant.is_for_hopper && is_true(own)) break;
      if (variant.is_for_hopper) continue;
      if (is_true(own) || contains(unserved, own)) return found;
      is_left = is_left && unserved.emplace_back(!own);
    }
  }
  throw Error(ErrorKind::Unsupported, "target {} has no kernel for operands of {}", target.name,
              join(kinds, " and "));
}

bool takes_whole(const ir::OpCall& layer, const Target& target) {
  return std::ranges::any_of(all_generators(), [&](const Generator& generator) {
    return generator.on_gpu == target.is_gpu() && is_for(generator, &layer) &&
           contains(generator.accepts, kind_of(layer, DType::Unknown)) &&
           (generator.takes_layer == nullptr || generator.takes_layer(layer));
  });
}

Chain find_chain(const Link& first, const FollowChain& follow, const Target& target) {
  for (const Generator& generator : all_generators()) {
    if (generator.find_chain == nullptr || generator.on_gpu != target.is_gpu()) continue;
    Chain chain = generator.find_chain(first, follow, target);
    auto is_accepted = [&](const Link& link) {
      return link.call->op->fusion != ir::Fusion::Contraction ||
             contains(generator.accepts, kind_of(*link.call, link.result.dtype));
    };
    if (!chain.links.empty() && std::ranges::all_of(chain.links, is_accepted)) return chain;
  }
  return {};
}

Inlining inlining_of(const ir::OpCall& anchor, size_t operand, const Target& target) {
  for (const Generator& generator : all_generators()) {
    if (generator.inlines != nullptr && is_for(generator, &anchor))
      return generator.inlines(anchor, operand, target);
  }
  return Inlining::Nothing;
}

bool can_turn_result(const ir::OpCall& contraction) {
  return std::ranges::any_of(all_generators(), [&](const Generator& generator) {
    return generator.turns_result && is_for(generator, &contraction);
  });
}

OperandKinds operand_kinds(const Group& group) {
  DType result = group.out()->dtype;
  if (group.anchor() == nullptr) return {to_string(result)};
  OperandKinds kinds = map(group.leading(), [&](const ir::Binding* binding) {
    return kind_of(binding->value.get<ir::OpCall>(), result);
  });
  return concat(kinds, {kind_of(*group.anchor(), result)});
}

}  // namespace ferrule::kernels
