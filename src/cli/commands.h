#pragma once

#include "cli/arguments.h"

namespace ferrule::cli {

void compile_command(const Arguments& arguments);
void run_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);

// In timing.cc.
void bench_command(const Arguments& arguments);
void profile_command(const Arguments& arguments);

// Each in a file of its own.
void check_command(const Arguments& arguments);
void tune_command(const Arguments& arguments);
void write_page(const Arguments& arguments);

}  // namespace ferrule::cli
