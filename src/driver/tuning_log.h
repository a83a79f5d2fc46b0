#pragma once

// A tuning log is text, with one JSON object on each line. The first is {"format": "ferrule tuning log",
// "version": 1}, and each of the others is a Trial. A choice that a line leaves out is 0.

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "kernels/cpu/choices.h"
#include "target/target.h"

namespace ferrule::driver {

enum class Verdict : uint8_t {
  Wrong,     ///< The model's results changed by more than rounding should.
  NoFaster,  ///< Than the best before it.
  Faster,
  Kept,  ///< The whole model was faster with it, so compiles use it, unless a later one is kept.
};

/// What came of some choices for one matmul or convolution.
struct Trial {
  std::string key;
  kernels::Choices choices;
  double time = 1;  ///< As a share of that without choices.
  Verdict verdict = Verdict::NoFaster;
};

using ChoicesByKey = std::map<std::string, kernels::Choices>;

/// The part of a log that is about one kind of machine.
class TuningLog {
 public:
  /// A file that does not exist is an empty log. `content`, if given, stands for what the file holds.
  TuningLog(std::filesystem::path path, const Target& target, const std::optional<std::string>& content = {});

  /// The one that compiles use unless they are given another. Empty if the user has no cache folder.
  static std::filesystem::path default_path();

  const std::vector<Trial>& trials() const { return trials_; }
  ChoicesByKey kept() const;

  /// Also adds them to the file, which is replaced whole.
  void add(const std::vector<Trial>& trials);

 private:
  std::filesystem::path path_;
  std::string machine_;
  std::vector<Trial> trials_;
};

/// Those that are not 0, as `name=value` words.
std::string describe(const kernels::Choices& choices);

}  // namespace ferrule::driver
