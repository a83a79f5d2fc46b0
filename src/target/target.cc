#include "target/target.h"

#include <unistd.h>

#include "support/cpu.h"
#include "support/error.h"
#include "support/lists.h"

namespace ferrule {
namespace {

/// Fills in the figures that follow from the instruction set.
Target describe(std::string_view name, std::string architecture, std::vector<std::string> features) {
  Target target{std::string(name), std::move(architecture), std::move(features), "generic"};
  if (target.architecture == "aarch64") {
    target.vector_registers = 32;
    target.fma_ports = 4;
    target.loads_in_a_cycle = 3;
  } else if (contains(target.features, "avx512f")) {
    target.vector_bytes = 64;
    target.vector_registers = 32;
    target.loads_in_a_cycle = 1.1;  // As measured on Ice Lake, which has two ports for them.
    target.l2_bytes = 1 << 20;
  } else if (contains(target.features, "avx")) {
    target.vector_bytes = 32;
  }
  if (contains(target.features, target.vector_bytes == 64 ? "avx512vnni" : "avxvnni")) {
    target.dot_left = DType::U8;
    target.dot_right = DType::I8;
  } else if (contains(target.features, "dotprod")) {
    target.dot_left = target.dot_right = DType::I8;
  } else if (contains(target.features, target.vector_bytes == 16 ? "sse4.2" : "avx2")) {
    target.dot_left = target.dot_right = DType::I16;
  }
  target.dots_bf16 = contains(target.features, "avx512bf16") || contains(target.features, "bf16");
  target.dots_squares = contains(target.features, "i8mm");
  target.has_matrix_unit = target.vector_bytes == 64 && contains(target.features, "amx-int8") &&
                           contains(target.features, "amx-bf16");
  if (target.has_matrix_unit) target.l2_bytes = 2 << 20;
  return target;
}

Target this_machine() {
  Target target = describe("cpu", host_architecture(), host_features());
  target.tune = "host";
  if (int64_t l2 = sysconf(_SC_LEVEL2_CACHE_SIZE); l2 > 0) target.l2_bytes = l2;
  return target;
}

Target describe_gpu(std::string_view name, std::string device, int compute_capability, int64_t shared_bytes) {
  Target target = describe(name, host_architecture(), {});
  target.device = std::move(device);
  target.compute_capability = compute_capability;
  target.shared_bytes = shared_bytes;
  target.serves_hopper = name == "cuda" || name == "cuda+tf32";
  target.uses_tf32 = name.ends_with("+tf32");
  return target;
}

}  // namespace

bool Target::converts_f16() const { return architecture == "aarch64" || contains(features, "f16c"); }

Target Target::named(std::string_view name) {
  constexpr std::string_view separator = "/tiles=", tiny = "/tiny";
  if (name.ends_with(tiny)) {
    Target target = named(name.substr(0, name.size() - tiny.size()));
    target.name = name;
    target.l2_bytes = 4 << 10;
    target.shrinkage = 128;
    return target;
  }
  if (size_t at = name.find(separator); at != std::string_view::npos) {
    Target code = named(name.substr(0, at)), target = named(name.substr(at + separator.size()));
    target.name = name;
    target.architecture = code.architecture;
    target.features = code.features;
    target.tune = code.tune;
    if (target.is_gpu() != code.is_gpu())
      throw Error(ErrorKind::Value, "target {} mixes a CPU and a GPU", quote(name));
    target.device = code.device;
    target.compute_capability = code.compute_capability;
    target.shared_bytes = code.shared_bytes;
    return target;
  }
  const std::vector<std::string> v2 = {"sse4.2", "popcnt"};
  const std::vector<std::string> v3 = concat(v2, {"avx", "avx2", "fma", "bmi", "bmi2", "f16c"});
  const std::vector<std::string> v4 = concat(v3, {"avx512f", "avx512bw", "avx512dq", "avx512vl"});
  const std::vector<std::string> bf16 = concat(v4, {"avx512vnni", "avx512bf16"});
  if (name == "cpu") return this_machine();
  if (name == "x86-64-v2") return describe(name, "x86_64", v2);
  if (name == "x86-64-v3") return describe(name, "x86_64", v3);
  if (name == "x86-64-v4") return describe(name, "x86_64", v4);
  if (name == "aarch64") return describe(name, "aarch64", {"neon"});
  if (name == "x86-64-v4+vnni") return describe(name, "x86_64", concat(v4, {"avx512vnni"}));
  if (name == "aarch64+dotprod") return describe(name, "aarch64", {"neon", "dotprod"});
  if (name == "x86-64-v4+bf16") return describe(name, "x86_64", bf16);
  if (name == "x86-64-v4+amx")
    return describe(name, "x86_64", concat(bf16, {"amx-tile", "amx-int8", "amx-bf16"}));
  if (name == "aarch64+bf16") return describe(name, "aarch64", {"neon", "dotprod", "bf16"});
  if (name == "aarch64+i8mm") return describe(name, "aarch64", {"neon", "dotprod", "bf16", "i8mm"});
  if (name == "cuda" || name == "cuda+tf32" || name == "cuda-sm80")
    return describe_gpu(name, "cuda", 80, 99 << 10);
  if (name == "cuda-sm70") return describe_gpu(name, "cuda", 70, 48 << 10);
  if (name == "vulkan") return describe_gpu(name, "vulkan", 0, 32 << 10);
  throw Error(ErrorKind::Value, "unknown target {}", quote(name))
      .hint(std::string("the targets are ") + target_names);
}

std::string to_string(const Target& t) {
  // A GPU's figures all follow from its name.
  return fmt::format("{}: {} {} tuned for {}; {} vectors of {} bytes; FMA {}x{}; {} loads; L2 {}", t.name,
                     t.architecture, bracketed(t.features), t.tune, t.vector_registers, t.vector_bytes,
                     t.fma_ports, t.fma_latency, t.loads_in_a_cycle, t.l2_bytes);
}

}  // namespace ferrule
