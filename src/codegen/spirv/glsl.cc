// Each operation gets a variable of its own. Floats are `precise`, which forbids the driver to reorder them.

#include "codegen/spirv/glsl.h"

#include <set>
#include <unordered_map>

#include <unordered_set>
#include "arith/rewrite.h"
#include "codegen/indices.h"
#include "codegen/spirv/arithmetic.h"
#include "support/error.h"
#include "support/lists.h"

namespace ferrule::codegen {
namespace {

using arith::Expr;
using arith::Op;

// The loader sets the two constants. It leaves `subgroup_size` at 1 unless every subgroup is sure to be full.
constexpr std::string_view glsl_preamble = R"(#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_KHR_shader_subgroup_shuffle : require
layout(buffer_reference, buffer_reference_align = 8) buffer Arguments { int64_t words[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Run1 { uint words; };
layout(buffer_reference, buffer_reference_align = 8) buffer Run2 { uvec2 words; };
layout(buffer_reference, buffer_reference_align = 16) buffer Run4 { uvec4 words; };
layout(push_constant) uniform Launch { Arguments arguments; };
layout(constant_id = 0) const bool limits_loops = false;
layout(constant_id = 1) const int subgroup_size = 1;
)";

// Vulkan does not say which invocations make up a subgroup, so threads that shuffle are numbered by theirs.
constexpr std::string_view plain_thread = "int(gl_LocalInvocationID.x)",
                           shuffling_thread =
                               "subgroup_size == 1 ? int(gl_LocalInvocationID.x) : "
                               "int(gl_SubgroupID) * subgroup_size + int(gl_SubgroupInvocationID)";

// Mesa's software driver ends all loops once a thread has gone round 65,535 times. Two more rounds, which it
// cannot foresee, find out whether it has.
constexpr std::string_view glsl_ending = R"(if (limits_loops) {
uint rounds = 0u, seen = 0u;
while (rounds <= gl_NumWorkGroups.y) seen += seen + ++rounds;
if (seen != 4u) status = -1;
}
if (status != 0) arguments.words[0] = status;
}
)";

DType held_as(const Expr& e) { return fits_32_bits(e) ? DType::I32 : e->dtype; }

DType stored_as(const Expr& buffer) { return buffer->dtype == DType::Bool ? DType::U8 : buffer->dtype; }

class ShaderWriter {
 public:
  ShaderWriter(const loop::Kernel& kernel, ByteAccess bytes) : kernel_(kernel), bytes_(bytes) {}

  std::string write() {
    loop::Block body = kernel_.body;
    transform_exprs(body, [this](const Expr& e) {
      can_fail_ = can_fail_ || !find_all(e, Op::Checked).empty();
      return e;
    });
    bind_arguments();
    write(body);
    std::string pointers = join(pointed_to_, "", [](DType dtype) {
      return fmt::format(
          "layout(buffer_reference, buffer_reference_align = {0}) buffer To_{1} {{ {1} element; }};\n",
          byte_size(dtype), glsl_type(dtype));
    });
    return fmt::format(
        "{}layout(local_size_x = {}) in;\n{}{}void main() {{\nint status = 0, thread = {};\n{}{}{}",
        glsl_preamble, kernel_.threads, pointers, shared_, shuffles_ ? shuffling_thread : plain_thread,
        variables_, text_, glsl_ending);
  }

 private:
  struct Memory {
    std::string name;  ///< Of an array, or of an address.
    bool is_array;
  };

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(text_), format, std::forward<Args>(args)...);
    text_ += '\n';
  }

  std::string fresh_name() { return fmt::format("v{}", names_used_++); }
  static std::string declared(DType dtype, const std::string& name) {
    return fmt::format("{}{} {}", is_float(dtype) ? "precise " : "", glsl_type(dtype), name);
  }

  std::string define(DType dtype, const std::string& formula) {
    std::string name = fresh_name();
    line("{} = {}({});", declared(dtype, name), glsl_type(dtype), formula);
    return name;
  }

  void bind_arguments() {
    int next = 1;
    auto argument = [&] { return define(DType::I64, fmt::format("arguments.words[{}]", next++)); };
    std::string scratch = argument();
    for (const Expr& buffer : kernel_.buffers) memories_[buffer] = {argument(), false};
    for (const Expr& size : kernel_.sizes) bound_[size] = argument();
    if (!is_const(kernel_.thread)) bound_[kernel_.thread] = "thread";
    bound_[loop::subgroup_size()] = "subgroup_size";

    for (size_t i = 0; i < kernel_.scratch.size(); ++i) {
      const loop::Scratch& array = kernel_.scratch[i];
      if (array.is_shared || is_on_stack(array)) {
        const Memory& memory = memories_[array.buffer] = {fresh_name(), true};
        (array.is_shared ? shared_ : variables_) += fmt::format(
            "{}{} {}[{}];\n", array.is_shared ? "shared " : "", glsl_type(stored_as(array.buffer)),
            memory.name, std::max<int64_t>(array.count->value, 1));
        continue;
      }
      std::string stride = value(scratch_offset(kernel_, kernel_.scratch.size()), DType::I64),
                  offset = value(scratch_offset(kernel_, i), DType::I64);
      memories_[array.buffer] = {
          define(DType::I64,
                 fmt::format("{} + int64_t(gl_GlobalInvocationID.x) * {} + {}", scratch, stride, offset)),
          false};
    }
  }

  // ---- Expressions ----

  std::string value(const Expr& e, DType dtype) {
    return is_const(e) ? glsl_constant(e, dtype) : glsl_cast(held_as(e), dtype, value(e));
  }

  std::string value(const Expr& e) {
    FERRULE_ASSERT(e->lanes == 1);
    if (is_const(e)) return glsl_constant(e, held_as(e));
    if (e->op == Op::Var) return variable(*known_.sources.insert(e).first);
    if (auto known = known_.values.find(e); known != known_.values.end()) return known->second;
    std::string name = e->op == Op::If ? lazy_choice(e) : define(held_as(e), formula(e));
    return known_.values[e] = name;
  }

  const std::string& variable(const Expr& var) {
    auto [entry, is_new] = bound_.try_emplace(var);
    if (is_new) variables_ += declared(held_as(var), entry->second = fresh_name()) + ";\n";
    return entry->second;
  }

  std::string formula(const Expr& e) {
    const arith::Exprs& args = e->args;
    switch (e->op) {
      case Op::Cast: return glsl_cast(held_as(args[0]), held_as(e), value(args[0]));
      case Op::Bitcast: return glsl_bitcast(args[0]->dtype, e->dtype, value(args[0], args[0]->dtype));
      case Op::Load: return read(args[0], args[1]);
      case Op::Select: {
        std::string condition = value(args[0]), first = value(args[1], held_as(e));
        return fmt::format("{} ? {} : {}", condition, first, value(args[2], held_as(e)));
      }
      case Op::Checked: {
        std::string index = value(args[0], DType::I64), extent = value(args[1], DType::I64);
        line("if (uint64_t({}) >= uint64_t({}) && status == 0) status = {};", index, extent, e->value);
        return index;
      }
      default: break;
    }
    DType dtype = e->dtype == DType::I64 ? held_as(e) : held_as(args[0]);
    for (const Expr& arg : args) dtype = std::max(dtype, held_as(arg));
    return glsl_arithmetic(e, dtype, map(args, [&](const Expr& arg) { return value(arg, dtype); }));
  }

  std::string lazy_choice(const Expr& e) {
    std::string condition = value(e->args[0]), result = fresh_name();
    line("{};\nif ({}) {{", declared(held_as(e), result), condition);
    for (size_t arm : {1, 2}) {
      auto known_outside = known_;
      std::string chosen = value(e->args[arm], held_as(e));
      line("{} = {};\n}}{}", result, chosen, arm == 1 ? " else {" : "");
      known_outside.sources.merge(known_.sources);
      known_ = std::move(known_outside);
    }
    return result;
  }

  // ---- Memory ----

  /// A thread that has failed a check must still reach the barriers. It goes on, touching only the first
  /// 16 bytes of each buffer.
  std::string position(const Expr& index, DType dtype) {
    std::string given = value(index, dtype);
    if (!can_fail_ || is_const(index)) return given;
    return fmt::format("(status == 0 ? {} : {}(0))", given, glsl_type(dtype));
  }

  std::string address(const Expr& buffer, const Expr& index) {
    return fmt::format("{} + {} * {}", memories_.at(buffer).name, position(index, DType::I64),
                       byte_size(buffer->dtype));
  }

  std::string pointee(DType dtype, const std::string& address) {
    pointed_to_.insert(dtype);
    return fmt::format("To_{}(uint64_t({})).element", glsl_type(dtype), address);
  }

  std::string element(const Expr& buffer, const Expr& index) {
    const Memory& memory = memories_.at(buffer);
    if (memory.is_array) return fmt::format("{}[{}]", memory.name, position(index, DType::I32));
    return pointee(stored_as(buffer), address(buffer, index));
  }

  bool goes_through_words(const Expr& buffer) const {
    return (bytes_ == ByteAccess::ThroughWords || is_input(buffer)) && byte_size(buffer->dtype) == 1 &&
           !memories_.at(buffer).is_array;
  }

  /// The word that holds a byte, and the byte's lowest bit in it.
  std::pair<std::string, std::string> word_around(const Expr& buffer, const Expr& index) {
    std::string at = define(DType::I64, address(buffer, index));
    return {pointee(DType::U32, at + " & ~3l"), define(DType::U32, fmt::format("({} & 3l) * 8l", at))};
  }

  bool is_input(const Expr& buffer) const {
    return buffer != kernel_.buffers.back() && contains(kernel_.buffers, buffer);
  }

  /// The whole run is loaded at once, for the sake of the reads that follow.
  std::string read_from_run(const Expr& buffer, const PlaceInRun& place) {
    int64_t bytes = byte_size(buffer->dtype), words = place.length * bytes / 4, byte = place.position * bytes;
    Expr first = load(buffer, place.start);
    if (!known_.runs.contains(first)) {
      std::string from = address(buffer, place.start), name = known_.runs[first] = fresh_name();
      line("{} {} = Run{}(uint64_t({})).words;", words > 1 ? fmt::format("uvec{}", words) : "uint", name,
           words, from);
    }
    std::string word = fmt::format("{}.{}", known_.runs[first], "xyzw"[byte / 4]);
    if (bytes == 4) return glsl_bitcast(DType::U32, buffer->dtype, word);
    return glsl_cast(DType::U32, buffer->dtype,
                     fmt::format("({} >> {} & {}u)", word, byte % 4 * 8, (1 << bytes * 8) - 1));
  }

  std::string read(const Expr& buffer, const Expr& index) {
    known_.sources.insert(buffer);
    if (PlaceInRun place(index, buffer->dtype); is_input(buffer) && !is_const(index) && place.length > 1 &&
                                                byte_size(buffer->dtype) <= 4 &&
                                                place.length * byte_size(buffer->dtype) >= 4)
      return read_from_run(buffer, place);
    if (!goes_through_words(buffer))
      return glsl_cast(stored_as(buffer), buffer->dtype, element(buffer, index));
    auto [word, shift] = word_around(buffer, index);
    // Unless it is an input, other threads may be changing the rest of the word.
    if (!is_input(buffer)) word = fmt::format("atomicOr({}, 0u)", word);
    return glsl_cast(DType::U32, buffer->dtype, fmt::format("({} >> {} & 255u)", word, shift));
  }

  // ---- Statements ----

  /// What is known lasts while the code is straight, and until something that it came from changes.
  void write(const loop::Block& block) {
    known_ = {};
    for (const loop::Stmt& stmt : block) std::visit([this](const auto& node) { write(node); }, stmt.node);
    known_ = {};
  }

  void note_change(const Expr& source) {
    if (known_.sources.contains(source)) known_ = {};
  }

  void write(const loop::For& loop) {
    // The count may pass the end by a whole step, so it needs room.
    bool is_short = held_as(loop.begin) == DType::I32 && loop.end->bounds.lo >= INT32_MIN &&
                    loop.end->bounds.hi <= INT32_MAX / 2;
    DType dtype = is_short ? DType::I32 : DType::I64;
    std::string begin = value(loop.begin, dtype), end = define(dtype, value(loop.end, dtype)),
                count = fresh_name();
    bool is_parallel = loop.kind == loop::LoopKind::Parallel;
    line("for ({0} {1} = {2}{3}; {1} < {4}; {1} += {5}) {{", glsl_type(dtype), count, begin,
         is_parallel ? " + int(gl_WorkGroupID.x)" : "", end, is_parallel ? "int(gl_NumWorkGroups.x)" : "1");
    bound_[loop.var] = glsl_cast(dtype, held_as(loop.var), count);
    write(loop.body);
    line("}}");
  }

  void write(const loop::While& loop) {
    line("while (true) {{");  // The condition may take statements of its own.
    known_ = {};
    line("if (!{}) break;", value(loop.condition));
    write(loop.body);
    line("}}");
  }

  void write(const loop::Branch& branch) {
    line("if ({}) {{", value(branch.condition));
    write(branch.then_body);
    if (!branch.else_body.empty()) line("}} else {{");
    write(branch.else_body);
    line("}}");
  }

  void write(const loop::Assign& assign) {
    std::string given = value(assign.value, held_as(assign.var));
    line("{} = {};", variable(assign.var), given);
    note_change(assign.var);
  }

  void write(const loop::Store& store) {
    std::string given = value(store.value, store.value->dtype);
    if (goes_through_words(store.buffer)) {
      auto [word, shift] = word_around(store.buffer, store.index);
      line("atomicAnd({}, ~(255u << {}));", word, shift);
      line("atomicOr({}, (uint({}) & 255u) << {});", word, given, shift);
    } else {
      given = glsl_cast(store.value->dtype, stored_as(store.buffer), given);
      line("{} = {};", element(store.buffer, store.index), given);
    }
    note_change(store.buffer);
  }

  void write(const loop::Prefetch& /*hint*/) {}

  void write(const loop::Intrinsic& call) {
    known_ = {};
    if (call.kind == loop::IntrinsicKind::Barrier) return line("barrier();");
    FERRULE_ASSERT(call.kind == loop::IntrinsicKind::ShuffleXor);
    shuffles_ = true;
    std::string word = value(call.operands[0]);
    line("{} = subgroupShuffleXor({}, {}u);", variable(call.results[0]), word, call.operands[1]->value);
    note_change(call.results[0]);
  }

  const loop::Kernel& kernel_;
  ByteAccess bytes_;
  bool can_fail_ = false, shuffles_ = false;
  std::string shared_, variables_, text_;
  std::set<DType> pointed_to_;
  std::unordered_map<Expr, Memory> memories_;
  std::unordered_map<Expr, std::string> bound_;
  struct Known {
    std::unordered_map<Expr, std::string> values, runs;  ///< A run goes by the load of its first element.
    std::unordered_set<Expr> sources;                    ///< The variables and buffers that have been read.
  } known_;
  int names_used_ = 0;
};

}  // namespace

std::string to_glsl(const loop::Kernel& kernel, ByteAccess bytes) {
  return ShaderWriter(kernel, bytes).write();
}

}  // namespace ferrule::codegen
