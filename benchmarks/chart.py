"""Draws saved results as an SVG: `python -m benchmarks.chart results.json... > chart.svg`."""

import json
import math
import sys
from html import escape
from pathlib import Path

COLOURS = {
    "torch.compile": "#ee8866",
    "jax.jit": "#bbcc33",
    "ingle": "#4477aa",
    "ingle.jit": "#224466",
}
LEFT, UNIT, BAR, PANEL = 110, 42, 9, 420
"""In pixels: where a bar starts, a doubling of speed, a bar's height, and a panel's width."""


def text(x, y, words, extra=""):
    return f'<text x="{x:.0f}" y="{y:.0f}" {extra}>{escape(words)}</text>'


def panel(run, left):
    """Yields the shapes of one machine's bars, and returns the height that they take."""
    yield text(left + 8, 44, run["hardware"], 'font-weight="bold"')
    origin, y = left + LEFT, 56
    for workload, results in run["results"].items():
        yield text(left + 8, y + BAR + 2, workload)
        for name in (each for each in COLOURS if each in results):
            speed = results["torch"]["median"] / results[name]["median"]
            end = origin + UNIT * math.log2(speed)
            place = f'x="{min(origin, end):.0f}" y="{y}" width="{abs(end - origin):.0f}"'
            yield f'<rect {place} height="{BAR}" fill="{COLOURS[name]}"/>'
            yield text(max(origin, end) + 3, y + BAR - 1, f"{speed:.2f}", 'font-size="9"')
            y += BAR + 1
        y += 8
    yield f'<path d="M{origin} 52V{y}" stroke="#888"/>'
    return y


def chart(runs):
    heights = []

    def shapes():
        yield text(8, 18, "Speed over PyTorch eager (log scale)")
        for i, (name, colour) in enumerate(COLOURS.items()):
            yield text(280 + 100 * i, 18, f"■ {name}", f'fill="{colour}"')
        for i, run in enumerate(runs):
            heights.append((yield from panel(run, i * PANEL)))

    body = "\n".join(shapes())
    size = f'width="{max(len(runs), 2) * PANEL}" height="{max(heights) + 8}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return f'{head}\n<rect {size} fill="white"/>\n{body}\n</svg>'


if __name__ == "__main__":
    print(chart([json.loads(Path(name).read_text()) for name in sys.argv[1:]]))
