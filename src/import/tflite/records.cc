#include "import/tflite/records.h"

namespace ferrule::import::tflite {
namespace {

const uint8_t* start_of(std::string_view bytes) { return reinterpret_cast<const uint8_t*>(bytes.data()); }

}  // namespace

// A larger file keeps its weights after the FlatBuffer.
Record::File::File(std::string_view bytes)
    : content(bytes),
      verifier(start_of(bytes), std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1), 64,
               UINT32_MAX),
      budget(16 * std::ssize(bytes) + (1 << 20)) {}

void Record::File::require(bool holds) {
  if (!holds) throw Error(ErrorKind::Format, "the TensorFlow Lite model is truncated or damaged");
}

Record::Record(File& file, const uint8_t* table)
    : file_(&file), table_(reinterpret_cast<const flatbuffers::Table*>(table)) {
  spend(16);
  File::require(table_->VerifyTableStart(file.verifier) && file.verifier.EndTable());
}

Record Record::root_of(File& file) { return {file, follow(file, start_of(file.content))}; }

const uint8_t* Record::follow(File& file, const uint8_t* place) {
  flatbuffers::uoffset_t offset = file.verifier.VerifyOffset(place - start_of(file.content));
  File::require(offset != 0);
  return place + offset;
}

const uint8_t* Record::target_of(int field) const {
  const uint8_t* place = table_ != nullptr ? table_->GetAddressOf(slot(field)) : nullptr;
  return place != nullptr ? follow(*file_, place) : nullptr;
}

void Record::spend(size_t work) const {
  if (file_ != nullptr) File::require((file_->budget -= static_cast<int64_t>(work)) >= 0);
}

std::string_view Record::bytes(int field, size_t element_size) const {
  const uint8_t* vector = target_of(field);
  if (vector == nullptr) return {};
  File::require(file_->verifier.VerifyVectorOrString(vector, element_size));
  return {reinterpret_cast<const char*>(vector) + sizeof(flatbuffers::uoffset_t),
          flatbuffers::ReadScalar<flatbuffers::uoffset_t>(vector) * element_size};
}

Record Record::record(int field) const {
  const uint8_t* table = target_of(field);
  return table != nullptr ? Record(*file_, table) : Record();
}

std::vector<Record> Record::records(int field) const {
  constexpr size_t size = sizeof(flatbuffers::uoffset_t);
  std::string_view offsets = bytes(field, size);
  std::vector<Record> all;
  for (size_t at = 0; at < offsets.size(); at += size)
    all.push_back({*file_, follow(*file_, start_of(offsets) + at)});
  return all;
}

}  // namespace ferrule::import::tflite
