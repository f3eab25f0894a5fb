#!/usr/bin/env python3
"""Draw what `lengths.py` recorded as an SVG, and print each sweep's worst points."""

import argparse
import json
import math
from html import escape
from pathlib import Path

WIDTH, HEIGHT, LEFT, TOP, GAP = 330, 220, 56, 64, 28
COLOURS = {"tile": "#1f6fd0", "triton": "#d9772b"}
TITLES = {"softmax": "Softmax", "layer_norm": "Layer norm", "copy": "Copy"}
Rates = dict[str, int]


def text(x: float, y: float, words: str, anchor: str = "middle", fill: str = "#333") -> str:
    return (
        f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{fill}">{escape(words)}</text>'
    )


def panel(kernel: str, points: dict[str, Rates], ceiling: int, has_scale: bool) -> list[str]:
    """One sweep: row lengths on a logarithmic axis, or pairs of offsets side by side."""
    most = 1000 * math.ceil(ceiling * 1.05 / 1000)

    def height(rate: float) -> float:
        return HEIGHT * (1 - rate / most)

    if kernel == "copy":
        places = {size: (at + 0.5) / len(points) for at, size in enumerate(points)}
        ticks = {size.replace("-", "→"): at for size, at in list(places.items())[::4]}
        caption = "start of the input → of the output, in elements"
    else:
        places = {size: (math.log2(int(size)) - 6) / 10 for size in points}
        ticks = {str(64 << 2 * step): step / 5 for step in range(6)}
        caption = "row length"
    parts = [text(WIDTH / 2, -10, TITLES[kernel]), text(WIDTH / 2, HEIGHT + 36, caption)]
    for rate in range(0, most + 1, 1000):
        parts.append(f'<path d="M0 {height(rate):.0f}H{WIDTH}" stroke="#e4e4e4"/>')
        parts += [text(-6, height(rate) + 4, str(rate), "end")] if has_scale else []
    parts.append(f'<path d="M0 {height(ceiling):.0f}H{WIDTH}" stroke="#555" stroke-dasharray="4"/>')
    parts += [text(WIDTH * (0.02 + 0.96 * at), HEIGHT + 16, label) for label, at in ticks.items()]
    for side, colour in reversed(COLOURS.items()):
        line = " ".join(
            f"{WIDTH * (0.02 + 0.96 * places[size]):.0f},{height(rates[side]):.0f}"
            for size, rates in points.items()
        )
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
    return parts


def worst(kernel: str, points: dict[str, Rates], ceiling: int) -> str:
    ratios = {size: rates["tile"] / rates["triton"] for size, rates in points.items()}
    long = [size for size in points if kernel == "copy" or int(size) >= 512]
    least, slowest = min(ratios, key=ratios.__getitem__), min(long, key=lambda s: points[s]["tile"])
    mean = math.exp(sum(map(math.log, ratios.values())) / len(ratios))
    share = points[slowest]["tile"] / ceiling
    cells = [TITLES[kernel], f"{mean:.2f}", f"{ratios[least]:.2f} at {least}"]
    return f"| {' | '.join(cells)} | {share:.0%} at {slowest} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    record = json.loads(args.record.read_text())
    if record.get("version") != 1:
        parser.error(f"{args.record} is not a record of version 1")
    sweeps: dict[str, dict[str, Rates]] = {}
    for name, rates in record["points"].items():
        kernel, size = name.split("@")
        sweeps.setdefault(kernel, {})[size] = rates
    size = f'width="{LEFT + len(sweeps) * (WIDTH + GAP)}" height="{TOP + HEIGHT + 48}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect {size} fill="white"/>',
        text(LEFT, 22, "Tile", "start", COLOURS["tile"]),
        text(LEFT + 36, 22, "Triton", "start", COLOURS["triton"]),
        text(LEFT + 90, 22, f"GB/s of bf16 on an {record['card']}. Dashed: negate.", "start"),
    ]
    print("| Sweep | Mean against Triton | Least against Triton | Least of `negate` |")
    print("|---|---|---|---|")
    for at, (kernel, points) in enumerate(sweeps.items()):
        parts.append(f'<g transform="translate({LEFT + at * (WIDTH + GAP)} {TOP})">')
        parts += [*panel(kernel, points, record["negate"], at == 0), "</g>"]
        print(worst(kernel, points, record["negate"]))
    args.picture.write_text("\n".join([*parts, "</svg>", ""]))


if __name__ == "__main__":
    main()
