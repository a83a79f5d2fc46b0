#include "standalone/header.h"

#include <set>

namespace ferrule::standalone {
namespace {

using runtime::Port;

/// The first characters of `text`, with one underscore for each run of those that are not allowed.
std::string keep_only(std::string_view text, std::string_view punctuation, size_t most) {
  std::string kept;
  for (char c : text.substr(0, most)) {
    bool is_alphanumeric = (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z');
    if (is_alphanumeric || punctuation.find(c) != std::string_view::npos) {
      kept += c;
    } else if (!kept.ends_with('_')) {
      kept += '_';
    }
  }
  return kept;
}

/// With no line end, backslash or trigraph, it cannot leave a `//` comment.
std::string as_comment(std::string_view text) { return keep_only(text, " !\"#%&'()*+,-./:;<=>[]^{|}~", 200); }

/// The start of each name keeps it from being a keyword or a macro.
class Identifiers {
 public:
  std::string make(std::string_view start, std::string_view text) {
    std::string stem = keep_only(fmt::format("{}_{}", start, text), "", 60), name = stem;
    while (!taken_.insert(name).second) name = fmt::format("{}{}", stem, ++repeats_);
    return name;
  }

 private:
  std::set<std::string> taken_;
  int repeats_ = 1;
};

std::string c_type(DType dtype) {
  if (dtype == DType::F32 || dtype == DType::F64) return dtype == DType::F32 ? "float" : "double";
  return fmt::format("{}int{}_t", is_signed(dtype) ? "" : "u", 8 * byte_size(dtype));
}

/// C has no empty array.
std::string initialiser(const std::vector<std::string>& names) { return names.empty() ? "0" : join(names); }

constexpr const char* header_text = R"({mark} Its library needs only libc and libm, and this CPU:
// {target}.
//
// Each function gives NULL, or else a message that says why it failed. Any number of threads may call them
// at once. Arrays are dense and row-major, and an output overlaps nothing.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

// These take lists, in the order of {prefix}_run's parameters. They suit dlsym and other languages.
const char* {prefix}_call(const void* const* inputs, void* const* outputs, const int64_t* sizes, int threads);
const char* {prefix}_output_shape(int output, const int64_t* sizes, int64_t* shape);

static inline const char* {prefix}_run(
{parameters}    int threads) {{  // 0 for every core that the process may use
  const void* inputs[] = {{{inputs}}};
  void* outputs[] = {{{outputs}}};
  const int64_t sizes[] = {{{sizes}}};
  return {prefix}_call(inputs, outputs, sizes, threads);
}}
{shapes}
#ifdef __cplusplus
}}
#endif
)";

constexpr const char* shape_text = R"(
// Writes the {rank} sizes of {output}.
static inline const char* {prefix}_shape_of_{output}({parameters}int64_t* shape) {{
  const int64_t sizes[] = {{{sizes}}};
  return {prefix}_output_shape({number}, sizes, shape);
}}
)";

}  // namespace

std::string function_prefix(const std::filesystem::path& file_name) {
  std::string name = file_name.native().substr(0, file_name.native().rfind(".so"));
  name = keep_only(name.starts_with("lib") ? name.substr(3) : name, "", 60);
  if (name.ends_with('_')) name.pop_back();
  bool is_usable = !name.empty() && name[0] != '_' && name[0] > '9' && name != "runner";
  return is_usable ? name : keep_only(name.empty() ? "model" : "model_" + name, "", 70);
}

std::string write_header(const runtime::Program& program, const std::string& prefix) {
  const runtime::Signature& signature = program.signature;
  Identifiers identifiers;
  std::string parameters, size_parameters, shapes;
  auto declare = [&](const std::string& type, const std::string& name, const std::string& comment) {
    parameters += fmt::format("    {} {},  // {}\n", type, name, as_comment(comment));
    return name;
  };
  auto declare_port = [&](const char* start, const char* qualifier, const Port& port) {
    return declare(qualifier + c_type(port.dtype) + "*", identifiers.make(start, port.name),
                   fmt::format("{}: {}", port.name, port.type));
  };
  auto inputs = map(signature.inputs, [&](const Port& port) { return declare_port("in", "const ", port); });
  auto outputs = map(signature.outputs, [&](const Port& port) { return declare_port("out", "", port); });
  auto sizes = map(iota(0, std::ssize(signature.symbols)), [&](int64_t i) {
    const auto& [symbol, input] = signature.symbols[i];
    bool is_presence = std::ranges::count(signature.inputs, i, &Port::presence) > 0;
    std::string name = is_presence ? identifiers.make("has", input) : identifiers.make("n", symbol);
    size_parameters += fmt::format("int64_t {}, ", name);
    return declare(
        "int64_t", name,
        is_presence ? fmt::format("1 if {} is given, or 0 for its default", input) : "the size " + symbol);
  });
  using fmt::arg;
  for (size_t i = 0; i < outputs.size(); ++i) {
    shapes += fmt::format(fmt::runtime(shape_text), arg("prefix", prefix), arg("output", outputs[i]),
                          arg("number", i), arg("rank", signature.outputs[i].shape.size()),
                          arg("parameters", size_parameters), arg("sizes", initialiser(sizes)));
  }
  return fmt::format(fmt::runtime(header_text), arg("mark", header_mark), arg("prefix", prefix),
                     arg("parameters", parameters),
                     arg("target", fmt::format("{} with {}", program.architecture, join(program.features))),
                     arg("inputs", initialiser(inputs)), arg("outputs", initialiser(outputs)),
                     arg("sizes", initialiser(sizes)), arg("shapes", shapes));
}

}  // namespace ferrule::standalone
