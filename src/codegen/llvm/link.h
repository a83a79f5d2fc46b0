#pragma once

#include <string>
#include <vector>

namespace ferrule::codegen {

/// Links ELF objects into a shared object that depends on the system's libm. `empty_object` is an object
/// for the same architecture that defines nothing.
std::string link_shared_object(const std::vector<std::string>& objects, const std::string& empty_object);

}  // namespace ferrule::codegen
