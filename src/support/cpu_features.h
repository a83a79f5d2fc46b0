#pragma once

// How to ask this CPU for each extension that kernels may use. It is C, for standalone/entry.c.

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)

#include <cpuid.h>

#define FERRULE_ARCHITECTURE "x86_64"

struct CpuFeature {
  const char* name;                   ///< LLVM's.
  uint32_t leaf, subleaf, word, bit;  ///< In what CPUID gives. The words are eax, ebx, ecx and edx.
  uint32_t saved;                     ///< The registers that the system must save, as bits of XCR0.
};

static const struct CpuFeature cpu_features[] = {{"sse4.2", 1, 0, 2, 20, 0},
                                                 {"popcnt", 1, 0, 2, 23, 0},
                                                 {"avx", 1, 0, 2, 28, 0x06},
                                                 {"avx2", 7, 0, 1, 5, 0x06},
                                                 {"fma", 1, 0, 2, 12, 0x06},
                                                 {"bmi", 7, 0, 1, 3, 0},
                                                 {"bmi2", 7, 0, 1, 8, 0},
                                                 {"avx512f", 7, 0, 1, 16, 0xE6},
                                                 {"avx512bw", 7, 0, 1, 30, 0xE6},
                                                 {"avx512dq", 7, 0, 1, 17, 0xE6},
                                                 {"avx512vl", 7, 0, 1, 31, 0xE6},
                                                 {"avx512vnni", 7, 0, 2, 11, 0xE6},
                                                 {"avxvnni", 7, 1, 0, 4, 0x06},
                                                 {"f16c", 1, 0, 2, 29, 0x06},
                                                 {"avx512bf16", 7, 1, 0, 5, 0xE6},
                                                 {"amx-tile", 7, 0, 3, 24, 0x60000},
                                                 {"amx-int8", 7, 0, 3, 25, 0x60000},
                                                 {"amx-bf16", 7, 0, 3, 22, 0x60000}};

/// AMX's registers take 8 KiB of every signal's stack, so Linux lets a process use them only once it has
/// asked.
static inline bool may_use_tiles(void) {
  const long arch_prctl = 158, request_permission = 0x1023, tile_data = 18;
  long status = 0;
  __asm__ volatile("syscall"
                   : "=a"(status)
                   : "a"(arch_prctl), "D"(request_permission), "S"(tile_data)
                   : "rcx", "r11");
  return status == 0;
}

static inline bool is_present(const struct CpuFeature* feature) {
  unsigned words[4] = {0, 0, 0, 0}, saved = 0;
  __get_cpuid(1, &words[0], &words[1], &words[2], &words[3]);
  if ((words[2] & bit_OSXSAVE) != 0) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return (saved & feature->saved) == feature->saved &&
         __get_cpuid_count(feature->leaf, feature->subleaf, &words[0], &words[1], &words[2], &words[3]) !=
             0 &&
         (words[feature->word] >> feature->bit & 1) != 0 && (feature->saved != 0x60000 || may_use_tiles());
}

#elif defined(__aarch64__)

#if __STDC_HOSTED__
#include <sys/auxv.h>
#else
#define AT_HWCAP 16
#define AT_HWCAP2 26
unsigned long getauxval(unsigned long entry);
#endif

#define FERRULE_ARCHITECTURE "aarch64"

struct CpuFeature {
  const char* name;     ///< LLVM's.
  uint32_t entry, bit;  ///< Among the capabilities that Linux reports.
};

static const struct CpuFeature cpu_features[] = {
    {"neon", AT_HWCAP, 1}, {"dotprod", AT_HWCAP, 20}, {"bf16", AT_HWCAP2, 14}, {"i8mm", AT_HWCAP2, 13}};

static inline bool is_present(const struct CpuFeature* feature) {
  return (getauxval(feature->entry) >> feature->bit & 1) != 0;
}

#else
#error "Ferrule runs on x86-64 and AArch64"
#endif
