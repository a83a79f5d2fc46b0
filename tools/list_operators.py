"""Rewrites the operator lists in the docs from the importers' tables."""

import re
import textwrap
from pathlib import Path

from ferrule import _core
from ferrule._torch import table

DOCS = Path(__file__).resolve().parent.parent / "docs"

LISTS = {
    "onnx.md": _core.onnx_operators(),
    "pytorch.md": table.operator_names(),
    "tensorflow.md": _core.tensorflow_operators(),
}

for page, names in LISTS.items():
    # Markdown would take a leading underscore for emphasis.
    spelled = [f"`{name}`" if page == "pytorch.md" else name for name in names]
    listed = textwrap.fill(", ".join(spelled) + ".", 110)
    text = re.sub(r"(?s)(?<=## Operators\n\n).*?(?=\n\n##)", listed, (DOCS / page).read_text())
    (DOCS / page).write_text(text)
