#pragma once

#include "runtime/bytecode.h"

namespace ferrule::emit {

/// Takes a routine with a register for each value. Empties every register at its last use, by a move or a
/// drop, and then lets values that are never live together share one, so that frames are small.
void assign_registers(runtime::Routine& routine);

}  // namespace ferrule::emit
