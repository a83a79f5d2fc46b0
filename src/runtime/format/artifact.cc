#include "runtime/format/artifact.h"

#include <array>
#include <cstring>
#include <map>

#include "runtime/format/tagged.h"
#include "runtime/format/version_7.h"
#include "runtime/memory.h"
#include "runtime/thread_pool.h"
#include "support/allocation.h"
#include "support/error.h"
#include "support/fields.h"
#include "support/hash.h"
#include "support/placeholder.h"

namespace ferrule::runtime {
namespace {

// As in PNG, the high byte and the line ends catch a transfer that treated the file as text.
constexpr std::string_view magic = "\211FRL\r\n\032\n";
constexpr int64_t page_size = 4096;
constexpr uint64_t oldest_version = 7;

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
  std::vector<std::string> needs;
  std::vector<Section> sections;
  std::vector<Variant> variants;
  static void fields(auto&& f) {
    f("needs", &Index::needs);
    f("sections", &Index::sections);
    f("variants", &Index::variants);
  }
};

/// Something in a program that a reader must understand, and cannot skip.
struct Capability {
  std::string_view name;
  bool (*is_needed_by)(const Program&);
};
constexpr std::array capabilities = {
    Capability{"preparation", [](const Program& program) { return program.preparation >= 0; }},
};

std::string encoded(const Index& index) {
  std::string bytes;
  tagged::write(bytes, index);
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
  for (const Capability& capability : capabilities) {
    if (std::ranges::any_of(program.variants(),
                            [&](const Program* variant) { return capability.is_needed_by(*variant); }))
      index.needs.emplace_back(capability.name);
  }
  return {std::move(index), std::move(contents)};
}

class ArtifactReader {
 public:
  ArtifactReader(const InputFile& file, std::string_view name, const LoadOptions& options)
      : file_(file), name_(name), options_(options) {}

  Program read() {
    Header header = read_header();
    place_file();
    if (file_.size() != header.file_size) {
      throw damaged(fmt::format("it {} {} bytes, and should have {}",
                                file_.size() < header.file_size ? "is truncated to" : "has grown to",
                                file_.size(), header.file_size));
    }
    read_index(header);
    read_sections();
    for (auto& [program, numbers] : index_.variants) {
      std::vector<Bytes> contents = map(numbers, [this](uint64_t number) {
        const Section& section = index_.sections[number];
        return Bytes{memory_.view.substr(section.offset, section.size), memory_.owner};
      });
      program.code = contents[0];
      program.constants = sublist(contents, 1, std::ssize(contents));
    }
    Program first = std::move(index_.variants[0].program);
    for (Variant& other : std::span(index_.variants).subspan(1))
      first.alternatives.push_back(std::move(other.program));
    return first;
  }

 private:
  /// A piece is checked as soon as it is read, while it is in the core's cache. A thread takes a stretch of
  /// whole sections at a time, long enough that threads seldom start on the same huge page.
  static constexpr uint64_t piece_bytes = 128 << 10, stretch_bytes = 2 * huge_page;

  Error damaged(std::string_view how) const { return {ErrorKind::Format, "{} is damaged: {}", name_, how}; }

  Header read_header() const {
    Header header{};
    Bytes start = file_.read(0, sizeof header);
    if (start.view.empty()) throw Error(ErrorKind::Format, "{} is empty", name_);
    if (!magic.starts_with(start.view.substr(0, magic.size()))) {
      refuse_placeholder(start.view, std::string(name_));
      throw Error(ErrorKind::Format, "{} is not a compiled Ferrule model, or its start is damaged", name_)
          .hint("a source model must be compiled first");
    }
    if (start.view.size() < sizeof header) throw damaged("it is truncated inside its header");
    std::memcpy(&header, start.view.data(), sizeof header);
    if (header.checksum != header.compute_checksum()) throw damaged("its header fails its checksum");
    if (header.version < oldest_version || header.version > artifact_version) {
      throw Error(ErrorKind::Format, "{} has format version {}, but this Ferrule reads versions {} to {}",
                  name_, header.version, oldest_version, artifact_version)
          .hint("upgrade Ferrule, or compile the model again");
    }
    return header;
  }

  void place_file() {
    if (std::optional<Bytes> pages = options_.mapped ? file_.map() : std::nullopt) {
      memory_ = std::move(*pages);
      return;
    }
    std::shared_ptr<void> block = allocate(static_cast<int64_t>(file_.size()));
    copy_ = static_cast<char*>(block.get());
    memory_ = {{copy_, file_.size()}, block};
  }

  void read_index(const Header& header) {
    Bytes listing = file_.read(sizeof header, header.index_size);
    if (listing.view.size() != header.index_size || hash_bytes(listing.view) != header.index_checksum)
      throw damaged("its program fails its checksum");
    if (header.version == 7) listing = Bytes::from(upgrade_version_7(listing.view).value_or(""));
    bool is_whole = tagged::read(listing.view, index_);
    for (const std::string& need : index_.needs) {
      if (std::ranges::count(capabilities, need, &Capability::name) == 0) {
        throw Error(ErrorKind::Format, "{} needs {}, which this Ferrule does not have", name_, quote(need))
            .hint("upgrade Ferrule, or compile the model again");
      }
    }
    if (!is_whole || index_.variants.empty()) throw damaged("its program is malformed");

    ends_ = {sizeof header + header.index_size};
    for (const Section& section : index_.sections) {
      if (section.offset < ends_.back() || section.offset > file_.size() ||
          section.size > file_.size() - section.offset) {
        throw damaged("a section lies outside the file");
      }
      ends_.push_back(section.offset + section.size);
    }
    is_code_.resize(index_.sections.size());
    for (const auto& [program, numbers] : index_.variants) {
      if (numbers.empty() || std::ranges::max(numbers) >= index_.sections.size())
        throw damaged("its program is malformed");
      is_code_[numbers[0]] = true;
    }
  }

  void read_sections() const {
    std::vector<size_t> starts = {0};
    for (size_t next = 1; next < ends_.size(); ++next) {
      if (next + 1 == ends_.size() || ends_[next] - ends_[starts.back()] >= stretch_bytes)
        starts.push_back(next);
    }
    std::vector<std::exception_ptr> failures(starts.size() - 1);
    Team team(std::min(resolve_threads(options_.threads), static_cast<int>(failures.size())));
    team.run(std::ssize(failures), [&](int64_t stretch, int /*member*/) {
      try {
        read_stretch(starts[stretch], starts[stretch + 1]);
      } catch (...) {
        failures[stretch] = std::current_exception();
      }
      return 0;
    });
    for (const std::exception_ptr& failure : failures) {
      if (failure) std::rethrow_exception(failure);
    }
  }

  /// The sections in [first, last), each with the padding before it.
  void read_stretch(size_t first, size_t last) const {
    uint64_t at = ends_[first], arrived = at;
    auto take_until = [&](uint64_t end) {
      if (copy_ != nullptr && arrived < end) {
        uint64_t from = std::exchange(arrived, std::clamp(arrived + piece_bytes, end, ends_[last]));
        file_.read(from, {copy_ + from, arrived - from});
      }
      uint64_t begin = std::exchange(at, end);
      return memory_.view.substr(begin, end - begin);
    };
    for (size_t number = first; number < last; ++number) {
      const Section& section = index_.sections[number];
      if (take_until(section.offset).find_first_not_of('\0') != std::string_view::npos)
        throw damaged("the padding between its sections has changed");
      uint64_t end = ends_[number + 1];
      if (!is_code_[number] && !options_.verify_weights) {
        take_until(end);
      } else if (hash_pieces([&] { return take_until(std::min(at + piece_bytes, end)); }) !=
                 section.checksum) {
        throw damaged(is_code_[number] ? "its kernels fail their checksum"
                                       : "its weights fail their checksum");
      }
    }
  }

  const InputFile& file_;
  std::string_view name_;
  const LoadOptions& options_;
  Bytes memory_;          ///< As large as the file, with each section at its offset.
  char* copy_ = nullptr;  ///< The same, to be filled. Null if it is the file's own pages.
  Index index_;
  std::vector<uint64_t> ends_;  ///< Of the index, and then of each section.
  std::vector<bool> is_code_;
};

}  // namespace

bool is_artifact(std::string_view content) { return content.starts_with(magic); }

void write_program(const Program& program, const std::function<void(std::string_view)>& write) {
  auto [index, contents] = gather_sections(program);
  // The offsets are part of the index, and its length depends on them. It can only grow, and soon stops.
  std::string listing = encoded(index);
  int64_t end = 0;
  for (size_t length = 0; length != listing.size(); listing = encoded(index)) {
    length = listing.size();
    end = static_cast<int64_t>(sizeof(Header) + length);
    for (Section& section : index.sections) {
      section.offset = round_up(end, section.size >= page_size ? page_size : buffer_alignment);
      end = static_cast<int64_t>(section.offset + section.size);
    }
  }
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

Program read_program(const InputFile& artifact, std::string_view name, const LoadOptions& options) {
  return ArtifactReader(artifact, name, options).read();
}

}  // namespace ferrule::runtime
