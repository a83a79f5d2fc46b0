// LLVM's and LLD's archives refer to every back end, and to Polly. Empty definitions of their entry points
// keep the ones that Ferrule never uses out of the library.

#include <cstdint>

#define FERRULE_NO_BACKEND(name)                        \
  extern "C" void LLVMInitialize##name##TargetInfo() {} \
  extern "C" void LLVMInitialize##name##Target() {}     \
  extern "C" void LLVMInitialize##name##TargetMC() {}   \
  extern "C" void LLVMInitialize##name##AsmPrinter() {} \
  extern "C" void LLVMInitialize##name##AsmParser() {}

FERRULE_NO_BACKEND(AMDGPU)
FERRULE_NO_BACKEND(ARM)
FERRULE_NO_BACKEND(AVR)
FERRULE_NO_BACKEND(BPF)
FERRULE_NO_BACKEND(Hexagon)
FERRULE_NO_BACKEND(Lanai)
FERRULE_NO_BACKEND(LoongArch)
FERRULE_NO_BACKEND(M68k)
FERRULE_NO_BACKEND(Mips)
FERRULE_NO_BACKEND(MSP430)
FERRULE_NO_BACKEND(PowerPC)
FERRULE_NO_BACKEND(RISCV)
FERRULE_NO_BACKEND(Sparc)
FERRULE_NO_BACKEND(SystemZ)
FERRULE_NO_BACKEND(VE)
FERRULE_NO_BACKEND(WebAssembly)
FERRULE_NO_BACKEND(XCore)
FERRULE_NO_BACKEND(Xtensa)

/// The layout of `llvm::PassPluginLibraryInfo`. Only link-time optimisation asks for it, which never runs.
struct NoPlugin {
  uint32_t api_version;
  const char *name, *version;
  void (*register_callbacks)();
};

// NOLINTNEXTLINE(readability-identifier-naming)
NoPlugin getPollyPluginInfo() { return {}; }
