#include "runtime/artifact.h"

#include <sys/mman.h>

#include <array>
#include <cstring>
#include <map>

#include "runtime/memory.h"
#include "support/error.h"
#include "support/fields.h"
#include "support/hash.h"

namespace ferrule::runtime {
namespace {

// As in PNG, the high byte and the line ends catch a transfer that treated the file as text.
constexpr std::string_view magic = "\211FRL\r\n\032\n";
constexpr int64_t page_size = 4096;

struct Header {
  std::array<char, 8> magic;
  uint64_t version, file_size, index_size, index_checksum, checksum;

  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }
  uint64_t compute_checksum() const { return hash_bytes(bytes().substr(0, offsetof(Header, checksum))); }
};

struct Section {
  uint64_t offset = 0, size = 0, checksum = 0;
  static void fields(auto&& f) {
    f("offset", &Section::offset);
    f("size", &Section::size);
    f("checksum", &Section::checksum);
  }
};

struct Variant {
  Program program;
  std::vector<uint64_t> sections;  ///< That of its code, and then those of its constants.
  static void fields(auto&& f) {
    f("program", &Variant::program);
    f("sections", &Variant::sections);
  }
};

struct Index {
  std::vector<Section> sections;
  std::vector<Variant> variants;
  static void fields(auto&& f) {
    f("sections", &Index::sections);
    f("variants", &Index::variants);
  }
};

template <class T>
void encode(std::string& out, const T& value) {
  if constexpr (std::is_scalar_v<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::ranges::range<T>) {
    encode(out, uint64_t{value.size()});
    for (const auto& item : value) encode(out, item);
  } else {
    for_each_field(value, [&](const char*, const auto& field) { encode(out, field); });
  }
}

/// Returns false where the input runs out or makes no sense.
template <class T>
bool decode(std::string_view& in, T& value) {
  if constexpr (std::is_scalar_v<T>) {
    if (in.size() < sizeof value) return false;
    if (std::is_same_v<T, bool> && (in[0] & ~1) != 0) return false;
    std::memcpy(&value, in.data(), sizeof value);
    in.remove_prefix(sizeof value);
    return true;
  } else if constexpr (std::ranges::range<T>) {
    uint64_t count = 0;
    if (!decode(in, count) || count > in.size()) return false;
    value.resize(count);
    return std::ranges::all_of(value, [&](auto& item) { return decode(in, item); });
  } else {
    bool whole = true;
    for_each_field(value, [&](const char*, auto& field) { whole = whole && decode(in, field); });
    return whole;
  }
}

std::string encoded(const Index& index) {
  std::string bytes;
  encode(bytes, index);
  return bytes;
}

/// The index, without the offsets, and what each section holds.
std::pair<Index, std::vector<std::string_view>> gather_sections(const Program& program) {
  Index index;
  std::vector<std::string_view> contents;
  std::map<uint64_t, uint64_t> by_checksum;
  auto section_of = [&](const Bytes& content) {
    uint64_t checksum = hash_bytes(content.view);
    auto [known, is_new] = by_checksum.try_emplace(checksum, contents.size());
    if (!is_new && contents[known->second] == content.view) return known->second;
    index.sections.push_back({0, content.view.size(), checksum});
    contents.push_back(content.view);
    return uint64_t{contents.size() - 1};
  };
  for (const Program* variant : program.variants())
    index.variants.push_back({*variant, map(concat({variant->code}, variant->constants), section_of)});
  return {std::move(index), std::move(contents)};
}

Bytes owned_and_aligned(const Bytes& bytes) {
  if (bytes.owner && reinterpret_cast<uintptr_t>(bytes.view.data()) % buffer_alignment == 0) return bytes;
  std::shared_ptr<void> block = allocate(std::ssize(bytes.view));
  bytes.view.copy(static_cast<char*>(block.get()), bytes.view.size());
  return {{static_cast<const char*>(block.get()), bytes.view.size()}, block};
}

}  // namespace

bool is_artifact(std::string_view content) { return content.starts_with(magic); }

void write_program(const Program& program, const std::function<void(std::string_view)>& write) {
  auto [index, contents] = gather_sections(program);
  auto end = static_cast<int64_t>(sizeof(Header) + encoded(index).size());
  for (Section& section : index.sections) {
    section.offset = round_up(end, section.size >= page_size ? page_size : buffer_alignment);
    end = static_cast<int64_t>(section.offset + section.size);
  }
  std::string listing = encoded(index);
  Header header{{}, artifact_version, static_cast<uint64_t>(end), listing.size(), hash_bytes(listing), 0};
  std::ranges::copy(magic, header.magic.begin());
  header.checksum = header.compute_checksum();

  write(header.bytes());
  write(listing);
  uint64_t written = sizeof header + listing.size();
  for (size_t i = 0; i < contents.size(); ++i) {
    write(std::string(index.sections[i].offset - written, '\0'));
    write(contents[i]);
    written = index.sections[i].offset + contents[i].size();
  }
}

void save_program(const Program& program, const std::filesystem::path& path) {
  // The system caches a file in huge pages if it is written in such pieces, and can then map it that way.
  AtomicFile file(path);
  std::string piece;
  write_program(program, [&](std::string_view bytes) {
    while (!bytes.empty()) {
      std::string_view fitting = bytes.substr(0, huge_page - piece.size());
      bytes.remove_prefix(fitting.size());
      if (piece.append(fitting).size() < huge_page) return;
      file.write(piece);
      piece.clear();
    }
  });
  file.write(piece);
  file.commit();
}

Program read_program(const Bytes& artifact, std::string_view name, bool verify_weights) {
  const Bytes file = owned_and_aligned(artifact);
  auto damaged = [&](std::string_view how) {
    return Error(ErrorKind::Format, "{} is damaged: {}", name, how);
  };
  if (file.view.empty()) throw Error(ErrorKind::Format, "{} is empty", name);
  if (!magic.starts_with(file.view.substr(0, magic.size()))) {
    throw Error(ErrorKind::Format, "{} is not a compiled Ferrule model, or its start is damaged", name)
        .hint("a source model must be compiled first");
  }
  Header header{};
  if (file.view.size() < sizeof header) throw damaged("it is truncated inside its header");
  std::memcpy(&header, file.view.data(), sizeof header);
  if (header.checksum != header.compute_checksum()) throw damaged("its header fails its checksum");
  if (header.version != artifact_version) {
    throw Error(ErrorKind::Format, "{} has format version {}, but this Ferrule reads version {}", name,
                header.version, artifact_version)
        .hint("upgrade Ferrule, or compile the model again");
  }
  if (file.view.size() != header.file_size) {
    throw damaged(fmt::format("it {} {} bytes, and should have {}",
                              file.view.size() < header.file_size ? "is truncated to" : "has grown to",
                              file.view.size(), header.file_size));
  }

  std::string_view listing = file.view.substr(sizeof header, header.index_size);
  if (listing.size() != header.index_size || hash_bytes(listing) != header.index_checksum)
    throw damaged("its program fails its checksum");
  Index index;
  if (!decode(listing, index) || index.variants.empty()) throw damaged("its program is malformed");

  uint64_t end = sizeof header + header.index_size;
  for (const Section& section : index.sections) {
    if (section.offset < end || section.offset > file.view.size() ||
        section.size > file.view.size() - section.offset) {
      throw damaged("a section lies outside the file");
    }
    if (file.view.substr(end, section.offset - end).find_first_not_of('\0') != std::string_view::npos) {
      throw damaged("the padding between its sections has changed");
    }
    end = section.offset + section.size;
  }

  std::vector<bool> is_verified(index.sections.size());
  for (auto& [program, numbers] : index.variants) {
    if (numbers.empty() || std::ranges::max(numbers) >= index.sections.size())
      throw damaged("its program is malformed");
    for (const uint64_t& number : numbers) {
      const Section& section = index.sections[number];
      Bytes content{file.view.substr(section.offset, section.size), file.owner};
      bool is_code = &number == numbers.data();
      if ((is_code || verify_weights) && !is_verified[number]) {
        if (hash_bytes(content.view) != section.checksum)
          throw damaged(is_code ? "its kernels fail their checksum" : "its weights fail their checksum");
        is_verified[number] = true;
      }
      (is_code ? program.code : program.constants.emplace_back()) = std::move(content);
    }
  }
  Program first = std::move(index.variants[0].program);
  for (Variant& other : std::span(index.variants).subspan(1))
    first.alternatives.push_back(std::move(other.program));
  return first;
}

Bytes map_artifact(const std::filesystem::path& path) {
  Bytes file = read_file(path);
  if (file.view.size() >= huge_page)
    madvise(const_cast<char*>(file.view.data()), file.view.size(), MADV_HUGEPAGE);
  return file;
}

Program load_program(const std::filesystem::path& path, bool verify_weights) {
  return read_program(map_artifact(path), quote(path.native()), verify_weights);
}

}  // namespace ferrule::runtime
