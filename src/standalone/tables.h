#pragma once

// What library.cc writes for entry.c, besides the runner's own tables. A message is an offset into one text.

#include "runtime/runner.h"

struct FeatureRow {
  int64_t name, message;
};

/// Each list is a stretch of the table of notes.
struct LibraryRow {
  int64_t symbols, features;
  struct ItemList constants;                  ///< Their offsets in the weights.
  struct ItemList null_inputs, null_outputs;  ///< A message for each.
  struct ItemList guards;                     ///< Likewise.
  struct ItemList launches;  ///< Where the messages for each one's statuses start, and last where they end.
};
