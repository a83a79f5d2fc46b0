#pragma once

// The tables of a FlatBuffer, read by the numbers of their fields. Each field is verified as it is read.

#include <flatbuffers/flatbuffers.h>

#include <cstring>

#include "support/error.h"
#include "support/lists.h"

namespace ferrule::import::tflite {

class Record {
 public:
  /// A file, and what is left of the work that one of its size can need. Vectors may overlap, and so be many
  /// times as long as it is.
  struct File {
    explicit File(std::string_view bytes);
    /// Throws unless `holds`.
    static void require(bool holds);

    std::string_view content;
    flatbuffers::Verifier verifier;
    int64_t budget;
  };

  /// One that has no fields.
  Record() = default;
  static Record root_of(File& file);

  explicit operator bool() const { return table_ != nullptr; }

  template <class T>
  T number(int field, T absent = 0) const {
    if (table_ == nullptr) return absent;
    File::require(table_->VerifyField<T>(file_->verifier, slot(field), sizeof(T)));
    return table_->GetField<T>(slot(field), absent);
  }

  template <class T, class Wide = int64_t>
  std::vector<Wide> numbers(int field) const {
    std::string_view all = bytes(field, sizeof(T));
    spend(all.size());
    return map(iota(0, static_cast<int64_t>(all.size() / sizeof(T))), [&](int64_t i) -> Wide {
      T one;
      std::memcpy(&one, all.data() + i * sizeof(T), sizeof(T));
      return one;
    });
  }

  /// A string, or the elements of a vector.
  std::string_view bytes(int field, size_t element_size = 1) const;
  Record record(int field) const;
  std::vector<Record> records(int field) const;

 private:
  Record(File& file, const uint8_t* table);

  static flatbuffers::voffset_t slot(int field) { return flatbuffers::FieldIndexToOffset(field); }
  /// Where the offset that is stored at `place` leads.
  static const uint8_t* follow(File& file, const uint8_t* place);
  /// Null if the field is absent.
  const uint8_t* target_of(int field) const;
  void spend(size_t work) const;

  File* file_ = nullptr;
  const flatbuffers::Table* table_ = nullptr;
};

}  // namespace ferrule::import::tflite
