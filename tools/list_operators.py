"""Rewrites the operator lists in the docs, from the registry and from the importers' tables."""

import itertools
import json
import re
import textwrap
from pathlib import Path

from ferrule import _core

DOCS = Path(__file__).resolve().parent.parent / "docs"


def attributes(op: str, types: dict[str, str]) -> str:
    defaults = _core.describe_op(op)[2]
    shown = {
        name: f" = {json.dumps(value, default=str)}"
        for name, value in defaults.items()
        if value not in (None, ())
    }
    return ", ".join(f"`{name}: {kind}{shown.get(name, '')}`" for name, kind in types.items())


def reference() -> str:
    lines = []
    for title, entries in itertools.groupby(_core.operator_reference(), lambda entry: entry[0]):
        lines += [f"### {title}", "", "| Operators | Operands | Attributes | Meaning |", "|---|---|---|---|"]
        lines += [
            f"| `{names}` | {operands} | {attributes(names.split()[0], types)} | {meaning} |"
            for _, names, operands, meaning, types in entries
        ]
        lines.append("")
    return "\n".join(lines).rstrip()


def listed(names: list[str]) -> str:
    return textwrap.fill(", ".join(names) + ".", 110)


def replace_section(page: str, title: str, body: str) -> None:
    text = re.sub(rf"(?s)(?<=## {title}\n\n).*?(?=\n\n## )", lambda _: body, (DOCS / page).read_text())
    (DOCS / page).write_text(text)


if __name__ == "__main__":
    from ferrule._torch import table

    replace_section("operators.md", "Reference", reference())
    replace_section("onnx.md", "Operators", listed(_core.onnx_operators()))
    replace_section("tflite.md", "Operators", listed(_core.tflite_operators()))
    replace_section("tensorflow.md", "Operators", listed(_core.tensorflow_operators()))
    # Markdown would take a leading underscore for emphasis.
    replace_section("pytorch.md", "Operators", listed([f"`{name}`" for name in table.operator_names()]))
