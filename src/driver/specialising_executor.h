#pragma once

#include "import/source.h"
#include "runtime/executor.h"

namespace ferrule::driver {

using CompileSpecialised = std::function<std::shared_ptr<runtime::Executor>(import::Specialisation)>;

/// For a model that, after the `earlier` specialisation, still depends on something in its inputs. It is
/// compiled once for each value that calls give that.
std::shared_ptr<runtime::Executor> make_specialising_executor(const import::Imported& program,
                                                              import::Specialisation earlier,
                                                              std::string device, CompileSpecialised compile);

/// Says why such a model is not one program, and how to make it one.
Error not_one_program(const import::InputDependence& dependence);

}  // namespace ferrule::driver
