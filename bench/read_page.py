"""Reads a page with the `rapidocr` package, which knows only of ONNX Runtime. Prints what it found."""

import json
import statistics
import textwrap
import time
from pydoc_data.topics import topics

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

page = Image.new("RGB", (900, 640), "white")
lines = textwrap.wrap(" ".join(topics["truth"].split()[4:]), 60)[:12]
ImageDraw.Draw(page).multiline_text(
    (30, 30), "\n".join(lines), "black", ImageFont.load_default(26), spacing=20
)

start = time.perf_counter()
engine = RapidOCR(params={"Global.log_level": "error"})
texts, seconds = engine(np.asarray(page)).txts, []
first = time.perf_counter() - start
for _ in range(5):
    start = time.perf_counter()
    engine(np.asarray(page))
    seconds.append(time.perf_counter() - start)
print(json.dumps({"texts": texts, "first": first, "later": statistics.median(seconds)}))
