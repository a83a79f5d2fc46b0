#include <gtest/gtest.h>

#include <cstring>

#include "runtime/format/artifact.h"
#include "runtime/format/tagged.h"
#include "support/hash.h"

namespace ferrule::runtime {
namespace {

struct Earlier {
  int64_t kept = 0, dropped = 7;
  static void fields(auto&& f) {
    f("kept", &Earlier::kept);
    f("dropped", &Earlier::dropped);
  }
};

struct Later {
  std::vector<std::string> added;
  int64_t kept = 0;
  static void fields(auto&& f) {
    f("added", &Later::added);
    f("kept", &Later::kept);
  }
};

TEST(Tagged, SkipsANewFieldAndGivesAMissingOneItsDefault) {
  std::string bytes;
  tagged::write(bytes, Later{{"a", "b"}, INT64_MIN});
  Earlier read;
  std::string_view rest = bytes;
  ASSERT_TRUE(tagged::read(rest, read));
  EXPECT_TRUE(rest.empty());
  EXPECT_EQ(read.kept, INT64_MIN);
  EXPECT_EQ(read.dropped, 7);
  for (size_t length = 0; length < bytes.size(); ++length) {
    rest = std::string_view(bytes).substr(0, length);
    EXPECT_FALSE(tagged::read(rest, read));
  }
}

TEST(Tagged, AFileThatNeedsAnUnknownFeatureIsRefusedByName) {
  Program program;
  program.preparation = 0;
  std::string file;
  write_program(program, [&](std::string_view piece) { file += piece; });
  file.replace(file.find("preparation"), 11, "time travel");
  // The header's last three words: the index's size and checksum, and its own checksum.
  uint64_t index_size = 0;
  std::memcpy(&index_size, &file[24], 8);
  uint64_t checksum = hash_bytes(std::string_view(file).substr(48, index_size));
  std::memcpy(&file[32], &checksum, 8);
  checksum = hash_bytes(std::string_view(file).substr(0, 40));
  std::memcpy(&file[40], &checksum, 8);
  try {
    read_program(InputFile(Bytes::from(file)), "the model");
    ADD_FAILURE() << "it was read";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("needs \"time travel\""), std::string::npos) << error.what();
  }
}

}  // namespace
}  // namespace ferrule::runtime
