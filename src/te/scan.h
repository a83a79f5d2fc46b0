#pragma once

#include "te/operation.h"

namespace ferrule::te {

/// A recurrence along the first axis. Result i starts with the rows of `first[i]`. Each later row is that row
/// of `next[i]`, in which the placeholder `states[i]` stands for the rows of the result so far. It is a
/// script.
Tensors make_scan(const std::string& name, const Tensors& first, const Tensors& next, const Tensors& states);

}  // namespace ferrule::te
