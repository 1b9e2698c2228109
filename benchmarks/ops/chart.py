"""Draws saved sweeps as an SVG: `python -m benchmarks.ops.chart sweep.json... > ops.svg`."""

import json
import math
import statistics
import sys
from pathlib import Path

from benchmarks.chart import text
from benchmarks.ops.report import ratios

COLOURS = ("#4477aa", "#ee8866", "#228833", "#aa3377")
LEFT, TOP, WIDTH, UNIT, DOUBLINGS = 50, 30, 720, 28, 5
"""In pixels, the plot's corner, its width and a doubling; then how many it shows on each side."""


def _height(ratio):
    return TOP + UNIT * (DOUBLINGS - max(min(math.log2(ratio), DOUBLINGS), -DOUBLINGS))


def _grid():
    yield text(8, 16, "Time over PyTorch eager's for each op, sorted (log scale; lower is better)")
    for power in range(-DOUBLINGS, DOUBLINGS + 1):
        y, colour = _height(2**power), "#ddd" if power else "#444"
        yield f'<path d="M{LEFT} {y:.0f}h{WIDTH}" stroke="{colour}"/>'
        label = f"1/{2**-power}" if power < 0 else str(2**power)
        yield text(LEFT - 6, y + 4, label, 'text-anchor="end"')
    for percent in range(0, 101, 25):
        x, y = LEFT + WIDTH * percent / 100, _height(2**-DOUBLINGS) + 16
        yield text(x, y, f"{percent}%", 'text-anchor="middle"')


def _curve(run, position):
    found, colour = sorted(ratios(run).values()), COLOURS[position % len(COLOURS)]
    points = " ".join(
        f"{LEFT + WIDTH * (i + 0.5) / len(found):.1f},{_height(ratio):.1f}"
        for i, ratio in enumerate(found)
    )
    yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
    label = f"{run['hardware']}: {len(found)} timings, mean {statistics.geometric_mean(found):.2f}"
    yield text(LEFT + 10, TOP + 18 + 16 * position, label, f'fill="{colour}"')


def chart(runs):
    size = f'width="{LEFT + WIDTH + 30}" height="{TOP + 2 * DOUBLINGS * UNIT + 26}"'
    curves = (shape for position, run in enumerate(runs) for shape in _curve(run, position))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" '
            'font-size="12">',
            f'<rect {size} fill="white"/>',
            *_grid(),
            *curves,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    print(chart([json.loads(Path(name).read_text()) for name in sys.argv[1:]]))
