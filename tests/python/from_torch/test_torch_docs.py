"""The list and the examples in docs/pytorch.md are true."""

import re
import runpy
from pathlib import Path

from ferrule._torch import table
from native import ROOT

PAGE = (ROOT / "docs/pytorch.md").read_text()


def test_the_operator_list_is_the_importers():
    """To bring it up to date, run tools/list_operators.py."""
    listed = re.search(r"## Operators\n(.*?)\n##", PAGE, re.DOTALL)[1]
    assert re.findall(r"\w+", listed) == table.operator_names()


def test_the_examples_hold(tmp_path, monkeypatch):
    blocks = re.findall("```python\n(.*?)```", PAGE, re.DOTALL)
    assert blocks
    assert all("assert " in block for block in blocks)
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(blocks))
    runpy.run_path("page.py")
