// The command without Python. The package's script runs the same one, with a `Host`.

#include "cli/command_line.h"

int main(int argc, char** argv) { return ferrule::cli::run_command_line({argv + 1, argv + argc}); }
