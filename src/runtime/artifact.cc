#include "runtime/artifact.h"

#include <sys/mman.h>

#include <array>
#include <cstring>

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

/// Returns false where the input runs out.
template <class T>
bool decode(std::string_view& in, T& value) {
  if constexpr (std::is_scalar_v<T>) {
    if (in.size() < sizeof value) return false;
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

std::string encode_index(const Program& program, const std::vector<Section>& sections) {
  std::string index;
  encode(index, program);
  encode(index, sections);
  return index;
}

}  // namespace

bool is_artifact(std::string_view content) { return content.starts_with(magic); }

void save_program(const Program& program, const std::filesystem::path& path) {
  std::vector<Bytes> contents = concat({program.code}, program.constants);
  std::vector<Section> sections(contents.size());
  auto end = static_cast<int64_t>(sizeof(Header) + encode_index(program, sections).size());
  for (size_t i = 0; i < contents.size(); ++i) {
    int64_t size = std::ssize(contents[i].view);
    int64_t offset = round_up(end, size >= page_size ? page_size : buffer_alignment);
    sections[i] = {static_cast<uint64_t>(offset), static_cast<uint64_t>(size), hash_bytes(contents[i].view)};
    end = offset + size;
  }
  std::string index = encode_index(program, sections);
  Header header{{}, artifact_version, static_cast<uint64_t>(end), index.size(), hash_bytes(index), 0};
  std::ranges::copy(magic, header.magic.begin());
  header.checksum = header.compute_checksum();

  // The system caches a file in huge pages if it is written in such pieces, and can then map it that way.
  AtomicFile file(path);
  std::string piece;
  auto write = [&](std::string_view bytes) {
    while (!bytes.empty()) {
      std::string_view fitting = bytes.substr(0, huge_page - piece.size());
      bytes.remove_prefix(fitting.size());
      if (piece.append(fitting).size() < huge_page) return;
      file.write(piece);
      piece.clear();
    }
  };
  write(header.bytes());
  write(index);
  for (size_t i = 0; i < contents.size(); ++i) {
    write(std::string(sections[i].offset - file.size() - piece.size(), '\0'));
    write(contents[i].view);
  }
  file.write(piece);
  file.commit();
}

Program load_program(const std::filesystem::path& path, bool verify_weights) {
  Bytes file = read_file(path);
  std::string name = quote(path.native());
  auto damaged = [&](std::string_view how) {
    return Error(ErrorKind::Format, "{} is damaged: {}", name, how);
  };

  if (file.view.size() >= huge_page)
    madvise(const_cast<char*>(file.view.data()), file.view.size(), MADV_HUGEPAGE);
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

  std::string_view index = file.view.substr(sizeof header, header.index_size);
  if (hash_bytes(index) != header.index_checksum) throw damaged("its program fails its checksum");
  Program program;
  std::vector<Section> sections;
  if (!decode(index, program) || !decode(index, sections) || sections.empty())
    throw damaged("its program is malformed");

  uint64_t end = sizeof header + header.index_size;
  for (const Section& section : sections) {
    if (section.offset < end || section.offset > file.view.size() ||
        section.size > file.view.size() - section.offset) {
      throw damaged("a section lies outside the file");
    }
    if (file.view.substr(end, section.offset - end).find_first_not_of('\0') != std::string_view::npos) {
      throw damaged("the padding between its sections has changed");
    }
    end = section.offset + section.size;
    Bytes content{file.view.substr(section.offset, section.size), file.owner};
    bool is_code = &section == sections.data();
    if ((is_code || verify_weights) && hash_bytes(content.view) != section.checksum) {
      throw damaged(is_code ? "its kernels fail their checksum" : "its weights fail their checksum");
    }
    (is_code ? program.code : program.constants.emplace_back()) = std::move(content);
  }
  return program;
}

}  // namespace ferrule::runtime
