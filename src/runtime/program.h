#pragma once

#include <string>
#include <vector>

#include "runtime/bytecode.h"
#include "support/file.h"

// A saved file knows these fields by the names in their lists: see runtime/format/tagged.h.

namespace ferrule::runtime {

/// The number of a size register. When a region meets new sizes, kernels compute all its registers from
/// its symbols, so the runtime needs no expression evaluator.
using SizeRegister = int32_t;

enum class Place : uint8_t { Input, Constant, Arena, Output, Prepared };

/// Memory that kernels read or write.
struct Buffer {
  Place place = Place::Arena;
  int32_t index = 0;  ///< Which input, constant, arena slot, output, or result of the preparation.
  DType dtype = DType::Unknown;
  std::vector<SizeRegister> shape;
  static void fields(auto&& f) {
    f("place", &Buffer::place);
    f("index", &Buffer::index);
    f("dtype", &Buffer::dtype);
    f("shape", &Buffer::shape);
  }
};

/// One call of a kernel, spread over the threads.
struct Launch {
  int32_t kernel = 0;            ///< One of `device_kernels` if the program is for a GPU.
  std::vector<int32_t> buffers;  ///< The operands, then the result.
  std::vector<SizeRegister> sizes;
  /// Into how many shares the work is worth splitting. On a GPU, how many threads, or 0 at sizes that it does
  /// not serve.
  SizeRegister max_tasks = 0;
  SizeRegister scratch_bytes = 0;    ///< For each thread.
  std::vector<std::string> origins;  ///< Of each fused operator. A kernel's status n blames `origins[n - 1]`.
  SizeRegister flops = 0, bytes = 0, weight_bytes = 0;  ///< For profiles: see kernels/work.h.
  bool is_copy = false;  ///< Of its one operand. It is skipped if the result lies in that operand's memory.
  /// Whether it computes what the launch before it does. A run takes the first of those that has tasks, and
  /// whose kernel suits the device.
  bool is_alternative = false;
  std::string precision;  ///< For `inspect`: see kernels/work.h.
  static void fields(auto&& f) {
    f("kernel", &Launch::kernel);
    f("buffers", &Launch::buffers);
    f("sizes", &Launch::sizes);
    f("max_tasks", &Launch::max_tasks);
    f("scratch_bytes", &Launch::scratch_bytes);
    f("origins", &Launch::origins);
    f("flops", &Launch::flops);
    f("bytes", &Launch::bytes);
    f("weight_bytes", &Launch::weight_bytes);
    f("is_copy", &Launch::is_copy);
    f("is_alternative", &Launch::is_alternative);
    f("precision", &Launch::precision);
  }

  Origin origin(size_t op) const { return op < origins.size() ? Origin("", origins[op]) : Origin(); }
};

/// A condition on sizes that could not be proved while compiling.
struct Guard {
  SizeRegister holds = 0;
  std::string message, origin;
  static void fields(auto&& f) {
    f("holds", &Guard::holds);
    f("message", &Guard::message);
    f("origin", &Guard::origin);
  }
};

/// An output is a buffer seen with some shape. It is copied unless that buffer is placed in this output.
struct Result {
  int32_t buffer = 0;
  std::vector<SizeRegister> shape;
  /// The input of which it is a changed copy, or -1. Given that input's memory, the region works in place.
  int32_t updated_input = -1;
  static void fields(auto&& f) {
    f("buffer", &Result::buffer);
    f("updated_input", &Result::updated_input);
    f("shape", &Result::shape);
  }
};

/// Straight-line tensor code: launches in order, with their memory planned.
struct Region {
  std::vector<SizeName> symbols;
  Ints sizes;  ///< The registers. Those that are fixed hold their values.
  /// They compute the others. Their two buffers are the symbols and the registers.
  std::vector<int32_t> size_kernels;
  int32_t arena_slots = 0;
  std::vector<Guard> guards;
  std::vector<Buffer> buffers;
  std::vector<Launch> launches;
  std::vector<Result> results;
  static void fields(auto&& f) {
    f("symbols", &Region::symbols);
    f("sizes", &Region::sizes);
    f("size_kernels", &Region::size_kernels);
    f("arena_slots", &Region::arena_slots);
    f("guards", &Region::guards);
    f("buffers", &Region::buffers);
    f("launches", &Region::launches);
    f("results", &Region::results);
  }
};

struct DeviceKernel {
  std::string name;
  std::string code;          ///< PTX or SPIR-V.
  int32_t threads = 1;       ///< In a block.
  int64_t shared_bytes = 0;  ///< For a block.
  static void fields(auto&& f) {
    f("name", &DeviceKernel::name);
    f("code", &DeviceKernel::code);
    f("threads", &DeviceKernel::threads);
    f("shared_bytes", &DeviceKernel::shared_bytes);
  }
};

/// A compiled model.
struct Program {
  std::string target, architecture;
  std::vector<std::string> features;  ///< What the CPU must have.
  Signature signature;
  std::vector<std::string> kernels;  ///< Symbols in `code`.
  std::vector<Region> regions;
  int32_t preparation = -1;  ///< The region, if any, that computes weights from the stored ones at loading.
  Bytecode bytecode;
  std::string device;  ///< `cuda` or `vulkan`, if that is where the launches run.
  std::vector<DeviceKernel> device_kernels;

  // Stored in sections of their own, so that they can be mapped.
  Bytes code;  ///< An ELF shared object.
  std::vector<Bytes> constants;

  /// The same model for other CPUs. These have none of their own.
  std::vector<Program> alternatives;

  static void fields(auto&& f) {
    f("target", &Program::target);
    f("architecture", &Program::architecture);
    f("features", &Program::features);
    f("signature", &Program::signature);
    f("kernels", &Program::kernels);
    f("regions", &Program::regions);
    f("preparation", &Program::preparation);
    f("bytecode", &Program::bytecode);
    f("device", &Program::device);
    f("device_kernels", &Program::device_kernels);
  }

  /// This one and its alternatives.
  std::vector<const Program*> variants() const {
    return concat({this}, map(alternatives, [](const Program& other) { return &other; }));
  }

  /// A graph has no bytecode. It runs its first region, whose inputs, symbols and results are the
  /// signature's.
  bool is_graph() const { return bytecode.routines.empty(); }

  size_t weight_bytes() const {
    size_t bytes = 0;
    for (const Bytes& constant : constants) bytes += constant.view.size();
    return bytes;
  }

  const std::string& kernel_name(const Launch& launch) const {
    return device.empty() ? kernels[launch.kernel] : device_kernels[launch.kernel].name;
  }

  std::vector<const Launch*> all_launches() const {
    std::vector<const Launch*> all;
    for (const Region& region : regions) {
      for (const Launch& launch : region.launches) all.push_back(&launch);
    }
    return all;
  }
};

}  // namespace ferrule::runtime
