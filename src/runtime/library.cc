// Kernels ask little of a loader. They have no constructors, thread-locals or unwinding tables, and they call
// only the C library.

#include "runtime/library.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <system_error>

#include "support/error.h"
#include "support/file.h"
#include "support/lists.h"

namespace ferrule::runtime {
namespace {

#ifdef __x86_64__
constexpr uint32_t own_machine = EM_X86_64, base_relocation = R_X86_64_RELATIVE;
constexpr std::array<uint32_t, 3> symbol_relocations = {R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT, R_X86_64_64};
#else
constexpr uint32_t own_machine = EM_AARCH64, base_relocation = R_AARCH64_RELATIVE;
constexpr std::array<uint32_t, 3> symbol_relocations = {R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT,
                                                        R_AARCH64_ABS64};
#endif

void require_well_formed(bool holds) {
  if (!holds) throw Error(ErrorKind::Format, "the model is damaged: its kernels are malformed");
}

bool fits(uint64_t offset, uint64_t size, uint64_t room) { return offset <= room && size <= room - offset; }

/// The parts of an ELF shared object that loading needs.
struct SharedObject {
  explicit SharedObject(std::string_view bytes) : image(bytes) {
    auto header = table<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr))[0];
    require_well_formed(image.starts_with(ELFMAG) && header.e_machine == own_machine);
    segments = table<Elf64_Phdr>(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
    std::erase_if(segments, [](const Elf64_Phdr& segment) { return segment.p_type != PT_LOAD; });
    for (const Elf64_Phdr& segment : segments) {
      require_well_formed(segment.p_filesz <= segment.p_memsz &&
                          fits(segment.p_vaddr, segment.p_memsz, UINT32_MAX));
      extent = std::max(extent, segment.p_vaddr + segment.p_memsz);
    }
    auto sections = table<Elf64_Shdr>(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    for (const Elf64_Shdr& section : sections) {
      if (section.sh_type == SHT_RELA)
        relocations = concat(std::move(relocations), table<Elf64_Rela>(section.sh_offset, section.sh_size));
      if (section.sh_type != SHT_DYNSYM) continue;
      require_well_formed(section.sh_link < sections.size());
      symbols = table<Elf64_Sym>(section.sh_offset, section.sh_size);
      names = part(sections[section.sh_link].sh_offset, sections[section.sh_link].sh_size);
    }
  }

  std::string_view part(uint64_t offset, uint64_t size) const {
    require_well_formed(fits(offset, size, image.size()));
    return image.substr(offset, size);
  }

  template <class Row>
  std::vector<Row> table(uint64_t offset, uint64_t size) const {
    std::string_view bytes = part(offset, size);
    std::vector<Row> rows(size / sizeof(Row));
    bytes.copy(reinterpret_cast<char*>(rows.data()), rows.size() * sizeof(Row));
    return rows;
  }

  std::string name_of(const Elf64_Sym& symbol) const {
    require_well_formed(symbol.st_name < names.size());
    std::string_view rest = names.substr(symbol.st_name);
    return std::string(rest.substr(0, rest.find('\0')));
  }

  std::string_view image, names;
  std::vector<Elf64_Phdr> segments;
  std::vector<Elf64_Sym> symbols;
  std::vector<Elf64_Rela> relocations;
  uint64_t extent = 0;  ///< In memory.
};

char* from_c_library(const std::string& name) {
  static void* libm = dlopen("libm.so.6", RTLD_NOW | RTLD_LOCAL);  // A search of it goes on into libc.
  if (void* address = dlsym(libm, name.c_str())) return static_cast<char*>(address);
  throw Error(ErrorKind::Unsupported, "the model's kernels call {}, which this system's C library lacks",
              quote(name));
}

void relocate(const SharedObject& object, const Elf64_Rela& relocation, char* base) {
  uint32_t type = ELF64_R_TYPE(relocation.r_info), number = ELF64_R_SYM(relocation.r_info);
  char* address = base;
  if (type != base_relocation) {
    require_well_formed(contains(symbol_relocations, type) && number < object.symbols.size());
    const Elf64_Sym& symbol = object.symbols[number];
    address = symbol.st_shndx == SHN_UNDEF ? from_c_library(object.name_of(symbol)) : base + symbol.st_value;
  }
  address += relocation.r_addend;
  require_well_formed(fits(relocation.r_offset, sizeof address, object.extent));
  std::memcpy(base + relocation.r_offset, static_cast<const void*>(&address), sizeof address);
}

/// Some systems let no memory that was writable become code, and only run what is mapped from a file.
void make_executable(char* start, size_t size) {
  __builtin___clear_cache(start, start + size);
  if (mprotect(start, size, PROT_READ | PROT_EXEC) == 0) return;
  std::string refusal = std::generic_category().message(errno);
  try {
    TemporaryFile copy({start, size});
    if (mmap(start, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, copy.descriptor(), 0) == MAP_FAILED)
      throw Error(ErrorKind::File, "nor a temporary file ({})", std::generic_category().message(errno));
  } catch (const Error& error) {
    throw Error(ErrorKind::File,
                "cannot load the model's kernels: this system will not run memory as code ({})", refusal)
        .note(error.what())
        .hint("allow either, or link the model as a library, with `ferrule compile --emit shared`");
  }
}

}  // namespace

Library::Library(std::string_view image) {
  SharedObject object(image);
  void* start = mmap(nullptr, object.extent, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw Error(ErrorKind::Memory, "out of memory for the model's kernels");
  char* base = static_cast<char*>(start);
  memory_ = {base, [size = object.extent](char* mapped) { munmap(mapped, size); }};

  for (const Elf64_Phdr& segment : object.segments)
    object.part(segment.p_offset, segment.p_filesz).copy(base + segment.p_vaddr, segment.p_filesz);
  for (const Elf64_Rela& relocation : object.relocations) relocate(object, relocation, base);
  mprotect(base, object.extent, PROT_READ);
  for (const Elf64_Phdr& segment : object.segments) {
    uint64_t before = segment.p_vaddr % getpagesize();
    if ((segment.p_flags & PF_X) != 0)
      make_executable(base + segment.p_vaddr - before, before + segment.p_memsz);
  }
  for (const Elf64_Sym& symbol : object.symbols) {
    if (symbol.st_shndx != SHN_UNDEF) offsets_[object.name_of(symbol)] = symbol.st_value;
  }
}

KernelFunction Library::kernel(const std::string& symbol) const {
  auto found = offsets_.find(symbol);
  if (found == offsets_.end())
    throw Error(ErrorKind::Format, "the model is damaged: it lacks kernel {}", quote(symbol));
  return reinterpret_cast<KernelFunction>(memory_.get() + found->second);
}

}  // namespace ferrule::runtime
