"""`ferrule inspect --html`."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest

from command import ferrule
from graphs import Graph, normal
from native import call

HOSTILE = "</script><img src=x onerror=document.title=1><!--"


class Page(HTMLParser):
    """Each element's tag, attributes and own text."""

    def __init__(self, text):
        super().__init__()
        self.elements = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.elements.append({"tag": tag, "text": "", **dict(attrs)})

    def handle_data(self, data):
        if self.elements:
            self.elements[-1]["text"] += data

    def text(self, name):
        return next(element["text"].strip() for element in self.elements if element.get("id") == name)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    g = Graph()
    x = g.input(normal(rng, 4, 256), ["batch", 256], HOSTILE)
    y = g.Relu(g.MatMul(x, normal(rng, 256, 512), name=HOSTILE))
    onnx.save(g.model(g.Add(g.MatMul(y, normal(rng, 512, 256)), x)), "m.onnx")


def in_browser(path):
    if shutil.which("chromium") is None:
        pytest.skip("Debian's chromium is not installed")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--user-data-dir=browser", *offline, "--dump-dom"]
    return Page(call("chromium", *flags, Path(path).resolve().as_uri()).decode())


def test_the_page_holds_both_graphs_and_names_stay_text():
    ferrule("inspect", "--html", "m.onnx")
    page = Page(Path("m.html").read_text())
    assert [element["tag"] for element in page.elements].count("script") == 2
    assert not any({"src", "href", "onerror"} & element.keys() for element in page.elements)
    data = json.loads(page.text("data"))
    assert [row["label"] for row in data["before"]] == [HOSTILE, "matmul", "maximum", "matmul", "add", "t3"]
    first, second = (row for row in data["after"] if row["kind"] == "kernel")
    assert first["nodes"] == [f'node "{HOSTILE}" (MatMul)', 'node "Relu1" (Relu)']
    assert (first["type"], first["bytes"]) == ("f32[batch, 512]", 2048)
    assert sorted(second["uses"]) == [0, 1]


def test_a_browser_draws_it_with_a_profile():
    ferrule("profile", "m.onnx", "--shape", f"{HOSTILE}=4,256", "--seconds", "0", "-o", "trace.json")
    ferrule("inspect", "m.onnx", "--shape", f"{HOSTILE}=4,256", "--html", "page", "--profile", "trace.json")
    page = in_browser(Path("page").rename("page.html"))
    assert "4 operators become 2 kernels" in page.text("summary")
    assert f"peak is {4 * (256 + 512 + 256) * 4 / 1024:.1f} KiB" in page.text("memory-note")
    assert page.text("profile-note").endswith("in 2 launches.")
    assert [element.get("class") for element in page.elements].count("time") == 2
    assert not any(element["tag"] == "img" for element in page.elements)
    assert sum(element["text"] == HOSTILE for element in page.elements) == 2


def test_control_flow():
    Path("p.txt").write_text("""ferrule 1 use prelude
        fn @main(%x: f32[3], %n: i64[]) {
          %halve = fn(%v) { return div(%v, 2) }
          return match @range(0, %n) { Nil => exp(%x), Cons(_, _) => @iterate(%halve, %n, %x) }
        }""")
    ferrule("inspect", "p.txt", "--html", "-o", "out.html")
    rows = json.loads(Page(Path("out.html").read_text()).text("data"))["after"]
    assert {"exp", "div"} <= {row["label"] for row in rows if row["kind"] == "kernel" and row["depth"] > 0}
    assert "kernels for target cpu" in in_browser("out.html").text("summary")


def test_mistakes():
    np.save("x.npy", np.ones(1))
    Path("other.json").write_text('{"traceEvents": [{"name": 1}]}')
    ferrule("compile", "m.onnx")
    assert "inspect its source model" in ferrule("inspect", "m.frl", "--html", status=1)
    assert "would overwrite" in ferrule("inspect", "m.onnx", "--html", "m.onnx", status=1)
    for trace in ("x.npy", "other.json"):
        assert "is not a trace" in ferrule("inspect", "m.onnx", "--html", "--profile", trace, status=1)
    assert not Path("m.html").exists()
