#include "support/placeholder.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "support/error.h"

namespace ferrule {
namespace {

struct Placeholder {
  std::string_view start, description, advice;  ///< The start is in lower case, and matches either.
};

constexpr std::string_view download_advice = "the download fetched a page, not the model";
constexpr std::array<Placeholder, 5> placeholders = {{
    {"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"},
    {"/annex/objects/", "a git-annex pointer", "fetch the real file with `git annex get`"},
    {"<!doctype", "an HTML page", download_advice},
    {"<html", "an HTML page", download_advice},
    {"<?xml ", "an XML document", "the download fetched a server's message, not the model"},
}};

}  // namespace

void refuse_placeholder(std::string_view content, const std::string& name) {
  if (content.starts_with("\xEF\xBB\xBF")) content.remove_prefix(3);
  content.remove_prefix(std::min(content.substr(0, 64).find_first_not_of(" \t\r\n"), content.size()));
  auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const auto& [start, description, advice] : placeholders) {
    if (std::ranges::equal(content.substr(0, start.size()), start, {}, lower))
      throw Error(ErrorKind::Format, "{} is {}, and holds no model or weights", name, description)
          .hint(advice);
  }
}

Bytes read_weights_file(const std::filesystem::path& path) {
  Bytes file = read_file(path);
  refuse_placeholder(file.view, quote(path.native()));
  return file;
}

}  // namespace ferrule
