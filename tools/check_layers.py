"""Checks each #include in src/ against the table in docs/architecture.md, and the Python modules for cycles.

The layers of the Python package are in pyproject.toml, for import-linter.
"""

import graphlib
import re
import sys
from pathlib import Path

import grimp

ROOT = Path(__file__).resolve().parent.parent


def layers() -> dict[str, set[str]]:
    """For each folder, those that it may include. A row names only the rows above it."""
    table = re.search(r"\| Folder in `src/`.*?\n\n", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    allowed: dict[str, set[str]] = {}
    for folder, below in re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", table[0] if table else "", re.MULTILINE):
        allowed[folder] = {folder}.union(*(allowed[name] for name in re.findall(r"\w+", below)))
    return allowed


def forbidden_includes() -> list[str]:
    allowed, found = layers(), []
    for folder in sorted(path for path in (ROOT / "src").iterdir() if path.is_dir()):
        if folder.name not in allowed:
            found.append(f"src/{folder.name} has no row in docs/architecture.md")
            continue
        for file in sorted(folder.rglob("*.[ch]*")):
            included = set(re.findall(r'^#include "(\w+)/', file.read_text(), re.MULTILINE))
            for name in sorted(included & allowed.keys() - allowed[folder.name]):
                found.append(f"{file.relative_to(ROOT)}: {folder.name} may not include {name}")
    return found


def import_cycles() -> list[str]:
    graph = grimp.build_graph("ferrule", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) - {"ferrule"} for name in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return [f"these import one another: {', '.join(error.args[1])}"]
    return []


if __name__ == "__main__":
    sys.exit("\n".join(forbidden_includes() + import_cycles()) or None)
