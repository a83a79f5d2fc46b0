#pragma once

#include <string>
#include <vector>

namespace ferrule::codegen {

/// One archive takes one descriptor to link, however many objects there are.
std::string make_archive(const std::vector<std::string>& objects);

/// Links ELF objects, and archives of them, into a shared object that depends on the system's libm and libc.
/// `empty_object` is an object for the same architecture that defines nothing. `options` are LLD's.
std::string link_shared_object(const std::vector<std::string_view>& inputs, const std::string& empty_object,
                               std::vector<std::string> options = {});

}  // namespace ferrule::codegen
