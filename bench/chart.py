"""Draws the speed-ups over each peer as SVG."""

import math
from pathlib import Path

from onnx_bench import PEERS, Row

COLOURS = ("#2a6fbb", "#e08a1e")
LEFT, TOP, WIDTH, ROW, BAR = 130, 44, 480, 34, 13


def draw(rows: list[Row], path: Path) -> None:
    most = math.ceil(2 * max(c.speedup for row in rows for c in row.comparisons)) / 2
    bottom, scale = TOP + ROW * len(rows), WIDTH / most

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'

    def box(x: float, y: float, width: float, height: float, colour: str) -> str:
        return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" fill="{colour}"/>'

    size = LEFT + WIDTH + 50, bottom + 28
    parts = [box(0, 0, *size, "white"), text(LEFT - 8, 24, "Speed over", "end")]
    for i, (peer, colour) in enumerate(zip(PEERS, COLOURS, strict=True)):
        parts += [box(LEFT + 130 * i, 13, BAR, BAR, colour), text(LEFT + 130 * i + 18, 24, peer)]
    for tick in (half / 2 for half in range(round(2 * most) + 1)):
        x = LEFT + tick * scale
        parts += [
            box(x, TOP - 4, 1, bottom - TOP + 4, "#444" if tick == 1 else "#ddd"),
            text(x, bottom + 16, f"{tick:g}x", "middle"),
        ]
    for n, row in enumerate(rows):
        parts.append(text(LEFT - 8, TOP + ROW * n + BAR + 4, row.name, "end"))
        for i, (comparison, colour) in enumerate(zip(row.comparisons, COLOURS, strict=True)):
            y, length = TOP + ROW * n + BAR * i, comparison.speedup * scale
            parts += [
                box(LEFT, y, length, BAR - 1, colour),
                text(LEFT + length + 4, y + 10, f"{comparison.speedup:.2f}"),
            ]
    frame = f'width="{size[0]}" height="{size[1]}" font-family="sans-serif" font-size="12"'
    path.write_text("\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"]))
