#pragma once

#include "runtime/objects.h"

namespace ferrule::runtime {

/// A name in the registry of `ferrule/function.h`. Whatever is registered under it, now or later, can be
/// had without a search.
class RegistryEntry {
 public:
  explicit RegistryEntry(std::string_view name);

  /// Throws if nothing is registered.
  Value get() const;

 private:
  const std::pair<const std::string, RefObject>* entry_;
};

}  // namespace ferrule::runtime
