#include "kernels/generators.h"

#include "kernels/cpu/auto_schedule.h"
#include "kernels/cpu/depthwise.h"
#include "kernels/cpu/packed_ops.h"
#include "kernels/cpu/winograd.h"
#include "kernels/gpu/contraction.h"
#include "kernels/gpu/rows.h"

namespace ferrule::kernels {
namespace {

std::string kind_of(const ir::OpCall& call, DType result) {
  DType dtype = call.args.empty() ? result : info_of(call.args[0]).dtype;
  std::optional<Packed> packed = ir::match<PackedMatmul>(&call);
  if (!packed) packed = ir::match<PackedConv>(&call);
  return packed && packed->interleave > 1 ? fmt::format("{}x{}", dtype, packed->interleave)
                                          : to_string(dtype);
}

/// Whether the anchor is an `Op`, and whether other contractions lead to it.
template <class Op, bool IsChain = false>
bool anchored_by(const Group& group, const Target& /*target*/) {
  return ir::match<Op>(group.anchor()) && group.leading().empty() != IsChain;
}

template <bool IsChain>
bool anchored_by_depthwise(const Group& group, const Target& target) {
  return anchored_by<ops::Conv, IsChain>(group, target) && is_depthwise(*group.anchor());
}

bool is_opaque(const Group& group, const Target& /*target*/) { return group.is_opaque(); }
bool is_anything(const Group& /*group*/, const Target& /*target*/) { return true; }

template <class Op>
void write_anchor(loop::Builder& b, const Group& group, const Target& target) {
  ir::decode_attrs<Op>(group.anchor()->attrs).generate(b, group, target);
}

void write_own_loops(loop::Builder& b, const Group& group, const Target& /*target*/) { group.emit_anchor(b); }

void write_by_schedule(loop::Builder& b, const Group& group, const Target& target) {
  lower_scheduled(b, group.assignment(), target, Threading::Parallel);
}

void write_by_rows(loop::Builder& b, const Group& group, const Target& /*target*/) {
  gpu::lower_by_rows(b, group.assignment());
}

std::vector<Generator> make_table() {
  constexpr bool on_cpu = false, on_gpu = true;
  const OperandKinds f32 = {"f32"}, halves = {"f16", "bf16"},
                     wide = {"f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"},
                     packed = concat(wide, {"u8x4", "i8x4", "i16x2"}), numbers = concat(wide, halves),
                     all = concat(numbers, {"bool"});
  return {
      {"loops", on_cpu, all, is_opaque, write_own_loops},
      {"matmul", on_cpu, packed, anchored_by<PackedMatmul>, write_anchor<PackedMatmul>},
      {"attention", on_cpu, packed, anchored_by<PackedMatmul, true>, write_anchor<PackedMatmul>},
      {"convolution", on_cpu, packed, anchored_by<PackedConv>, write_anchor<PackedConv>},
      {"winograd_input", on_cpu, f32, anchored_by<WinogradInput>, write_anchor<WinogradInput>},
      {"winograd_output", on_cpu, f32, anchored_by<WinogradOutput>, write_anchor<WinogradOutput>},
      {"winograd_by_blocks", on_cpu, f32, anchored_by<WinogradOutput, true>, write_anchor<WinogradOutput>},
      {"depthwise", on_cpu, wide, anchored_by_depthwise<false>, generate_depthwise},
      {"pointwise_depthwise", on_cpu, packed, anchored_by_depthwise<true>, generate_depthwise},
      {"scheduled", on_cpu, all, is_anything, write_by_schedule},

      {"gpu_loops", on_gpu, all, is_opaque, write_own_loops},
      {"gpu_tensor_cores", on_gpu, halves, gpu::suits_tensor_cores, gpu::generate_on_tensor_cores},
      {"gpu_registers", on_gpu, numbers, gpu::suits_tiles, gpu::generate_in_registers},
      {"gpu_rows", on_gpu, all, is_anything, write_by_rows},
  };
}

}  // namespace

const std::vector<Generator>& all_generators() {
  static const std::vector<Generator> table = make_table();
  return table;
}

const Generator& generator_for(const Group& group, const Target& target) {
  OperandKinds kinds = operand_kinds(group);
  auto row = std::ranges::find_if(all_generators(), [&](const Generator& generator) {
    auto is_accepted = [&](const std::string& kind) { return contains(generator.accepts, kind); };
    return generator.on_gpu == target.is_gpu() && std::ranges::all_of(kinds, is_accepted) &&
           generator.takes(group, target);
  });
  if (row == all_generators().end())
    throw Error(ErrorKind::Unsupported, "target {} has no kernel for operands of {}", target.name,
                join(kinds, " and "));
  return *row;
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
