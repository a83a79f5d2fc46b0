#pragma once

#include "runtime/executor.h"

namespace ferrule::runtime {

/// For each input, the output that has its next value, or -1. They are paired by name: the same one, as for a
/// PyTorch buffer, or `present` where the input has `past` or `past_key_values`.
Ints state_by_names(const Signature& ports);

/// The same model, but it keeps some outputs to itself, and gives them to the next run as inputs. They are
/// updated in place where the model allows. Those inputs become optional, and a run that gives one replaces
/// what is kept.
///
/// `first` is empty, or has a value or nothing for each input. State with no first value starts with no
/// elements.
std::shared_ptr<Executor> make_session(std::shared_ptr<const Executor> model, Ints sources,
                                       std::vector<Value> first = {});

/// A tensor that may lie in an input or in a model's weights is copied.
Value owned(const Value& output);

}  // namespace ferrule::runtime
