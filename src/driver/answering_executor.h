#pragma once

#include "import/source.h"
#include "runtime/executor.h"

namespace ferrule::driver {

using CompileAnswered = std::function<std::shared_ptr<runtime::Executor>(import::Answers)>;

/// For a model whose importer, given the `earlier` answers, has another question. Each call answers it, and
/// the model is compiled once for each answer.
std::shared_ptr<runtime::Executor> make_answering_executor(const import::Imported& program,
                                                           import::Answers earlier, std::string device,
                                                           CompileAnswered compile);

/// Says why such a model is not one program, and how to make it one.
Error unanswered(const import::Question& question);

}  // namespace ferrule::driver
