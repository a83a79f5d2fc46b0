"""Rewrites the operator lists in the docs from the importers' tables."""

import re
import textwrap
from pathlib import Path

from ferrule import _core

DOCS = Path(__file__).resolve().parent.parent / "docs"

for page, names in {"onnx.md": _core.onnx_operators(), "tensorflow.md": _core.tensorflow_operators()}.items():
    listed = textwrap.fill(", ".join(names) + ".", 110)
    text = re.sub(r"(?s)(?<=## Operators\n\n).*?(?=\n\n##)", listed, (DOCS / page).read_text())
    (DOCS / page).write_text(text)
