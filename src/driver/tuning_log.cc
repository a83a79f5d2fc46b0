#include "driver/tuning_log.h"

#include <fcntl.h>
#include <sys/file.h>

#include <array>
#include <nlohmann/json.hpp>

#include "driver/cache.h"
#include "support/fields.h"

namespace ferrule::driver {
namespace {

using Json = nlohmann::ordered_json;
using ReadJson =
    nlohmann::json;  // The ordered kind copies as it grows, which deep nesting would not survive.

constexpr const char* log_format = "ferrule tuning log";
constexpr int64_t log_version = 1, largest_choice = 1 << 20;
constexpr std::array verdict_names = {"wrong", "no faster", "faster", "kept"};

std::string text_of(const std::filesystem::path& path) {
  std::error_code unreadable;
  return exists(path, unreadable) || unreadable ? std::string(read_file(path).view) : "";
}

std::string as_line(const Json& record) {
  return record.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

void check_header(const ReadJson& header) {
  if (!header.is_object() || !header.contains("format") || header["format"] != log_format)
    throw Error(ErrorKind::Format, "it does not start like a tuning log");
  if (auto version = header.at("version").get<int64_t>(); version != log_version) {
    throw Error(ErrorKind::Format, "it has format version {}, but this Ferrule reads version {}", version,
                log_version)
        .hint("upgrade Ferrule, or tune again with a new log");
  }
}

Trial read_trial(const ReadJson& record) {
  Trial trial{record.at("key").get<std::string>(), {}, record.at("time").get<double>()};
  for_each_field(trial.choices, [&](const char* name, int64_t& value) {
    value = record.at("choices").value(name, int64_t{0});
    if (value < 0 || value > largest_choice) throw Error(ErrorKind::Format, "{} cannot be {}", name, value);
  });
  auto verdict = record.at("verdict").get<std::string>();
  if (!contains(verdict_names, verdict))
    throw Error(ErrorKind::Format, "there is no verdict {}", quote(verdict));
  trial.verdict = static_cast<Verdict>(std::ranges::find(verdict_names, verdict) - verdict_names.begin());
  return trial;
}

Json to_json(const kernels::Choices& choices) {
  Json made = Json::object();
  for_each_field(choices, [&](const char* name, int64_t value) {
    if (value != 0) made[name] = value;
  });
  return made;
}

}  // namespace

TuningLog::TuningLog(std::filesystem::path path, const Target& target,
                     const std::optional<std::string>& content)
    : path_(std::move(path)), machine_(to_string(target)) {
  std::string text = content ? *content : text_of(path_);
  bool has_header = false;
  for (size_t at = 0, number = 1; at < text.size(); ++number) {
    std::string_view line = std::string_view(text).substr(at, text.find('\n', at) - at);
    at += line.size() + 1;
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    std::string place = fmt::format("{}, line {}", quote(path_.native()), number);
    try {
      ReadJson record = ReadJson::parse(line, nullptr, /*allow_exceptions=*/has_header);
      if (!std::exchange(has_header, true)) {
        check_header(record);
      } else if (Trial trial = read_trial(record); record.at("machine") == machine_) {
        trials_.push_back(std::move(trial));
      }
    } catch (const Json::exception& error) {
      throw Error(ErrorKind::Format, "{} is damaged: {}", place, printable(error.what()));
    } catch (const Error& error) {
      throw error.within(place);
    }
  }
}

std::filesystem::path TuningLog::default_path() {
  std::filesystem::path folder = cache_folder();
  return folder.empty() ? folder : (folder / "tuning.jsonl").lexically_normal();
}

ChoicesByKey TuningLog::kept() const {
  ChoicesByKey choices;
  for (const Trial& trial : trials_) {
    if (trial.verdict == Verdict::Kept) choices[trial.key] = trial.choices;
  }
  return choices;
}

void TuningLog::add(const std::vector<Trial>& trials) {
  if (path_ == default_path()) make_cache_folder();
  // Another process may be adding to it too. The file is replaced, so the lock is its folder's.
  Descriptor folder(open((path_.parent_path() / ".").c_str(), O_RDONLY | O_CLOEXEC));
  flock(folder.get(), LOCK_EX);
  std::string text = text_of(path_);
  if (text.find_first_not_of(" \t\r\n") == std::string::npos)
    text = as_line({{"format", log_format}, {"version", log_version}});
  if (!text.ends_with('\n')) text += '\n';
  for (const Trial& trial : trials) {
    text += as_line({{"key", trial.key},
                     {"choices", to_json(trial.choices)},
                     {"time", std::round(trial.time * 1e4) / 1e4},
                     {"verdict", verdict_names[static_cast<size_t>(trial.verdict)]},
                     {"machine", machine_}});
  }
  AtomicFile file(path_);
  file.write(text);
  file.commit();
  trials_ = concat(std::move(trials_), trials);
}

std::string describe(const kernels::Choices& choices) {
  std::vector<std::string> words;
  for_each_field(choices, [&](const char* name, int64_t value) {
    if (value != 0) words.push_back(fmt::format("{}={}", name, value));
  });
  return join(words, " ");
}

}  // namespace ferrule::driver
