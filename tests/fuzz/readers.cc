// A libFuzzer target for the reader that $FERRULE_READER names. A reader may refuse its input with an
// `Error`. Anything else that it throws is a fault, as is an error that blames Ferrule.

#include <cstdlib>
#include <cstring>

#include "cli/npy.h"
#include "driver/compile.h"
#include "import/tensorflow/formats.h"
#include "ir/json.h"
#include "ir/text.h"
#include "runtime/format/artifact.h"
#include "support/hash.h"

namespace ferrule {
namespace {

/// Goes on through the type checker and the first pass, which are the last to see unchecked input.
void read_model(std::string_view bytes) { driver::import_normalized({{bytes}}, {.cache = false}); }

void read_onnx(std::string_view bytes) {
  if (!import::tensorflow::format_of({{bytes}})) read_model(bytes);
}

void read_tensorflow(std::string_view bytes) {
  if (import::tensorflow::format_of({{bytes}})) read_model(bytes);
}

/// The identifier is put right, so that every input reaches the reader.
void read_tflite(std::string_view bytes) {
  if (bytes.size() >= 8) read_model(std::string(bytes).replace(4, 4, "TFL3"));
}

void read_text(std::string_view bytes) {
  ir::parse_any(bytes);
  read_model(bytes);
}

void read_json(std::string_view bytes) {
  ir::from_json(bytes);
  read_model(bytes);
}

void read_npy(std::string_view bytes) { cli::from_npy(bytes, "the array"); }

/// No mutation would get past the header's checksums, so the file is also read with those put right.
void read_artifact(std::string_view bytes) {
  constexpr size_t file_size = 16, index_size = 24, index_checksum = 32, checksum = 40, header_size = 48;
  std::string sealed(bytes);
  if (sealed.size() >= header_size && sealed.back() % 4 != 1) {
    auto put = [&](size_t at, uint64_t number) { std::memcpy(&sealed[at], &number, sizeof number); };
    put(file_size, sealed.size());
    put(index_checksum, hash_bytes(bytes.substr(header_size, read_integer(DType::U64, &sealed[index_size]))));
    put(checksum, hash_bytes(std::string_view(sealed).substr(0, checksum)));
  }
  runtime::read_program(InputFile(Bytes{sealed}), "the artifact", {.verify_weights = false});
}

const std::map<std::string, void (*)(std::string_view)> readers = {
    {"onnx", read_onnx},        {"tensorflow", read_tensorflow},
    {"tflite", read_tflite},    {"text", read_text},
    {"json", read_json},        {"npy", read_npy},
    {"artifact", read_artifact}};

}  // namespace
}  // namespace ferrule

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chose the name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* name = std::getenv("FERRULE_READER");
  static auto* read = ferrule::readers.at(name != nullptr ? name : "onnx");
  try {
    read({reinterpret_cast<const char*>(data), size});
  } catch (const ferrule::Error& error) {
    if (error.kind() == ferrule::ErrorKind::Internal) throw;
  }
  return 0;
}
