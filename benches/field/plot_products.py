#!/usr/bin/env python3
"""Draw the random problems that `products_races.py --json` recorded, and print their summary."""

import argparse
import json
import math
import statistics
from html import escape
from pathlib import Path

WIDTH, HEIGHT, LEFT, TOP = 720, 300, 52, 44
COLOURS = {"nn": "#1f6fd0", "nt": "#d9772b", "tn": "#2a9d57", "tt": "#9350b8"}
MICROSECONDS, RATIOS = (2, 5000), (0.6, 1.8)


def share(value: float, ends: tuple[float, float]) -> float:
    """Where a value lies on a logarithmic axis. One beyond an end is drawn there."""
    return min(1, max(0, math.log(value / ends[0]) / math.log(ends[1] / ends[0])))


def place(us: float, ratio: float) -> tuple[int, int]:
    x, y = LEFT + WIDTH * share(us, MICROSECONDS), TOP + HEIGHT * (1 - share(ratio, RATIOS))
    return round(x), round(y)


def text(x: int, y: int, words: str, anchor: str = "middle", fill: str = "#333") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{fill}">{escape(words)}</text>'


def picture(card: str, times: dict[str, dict[str, float]]) -> str:
    size = f'width="{LEFT + WIDTH + 24}" height="{TOP + HEIGHT + 48}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect {size} fill="white"/>',
        text(LEFT, 22, f"Tile's speed over that of cuBLAS, in bf16 on an {card}", "start"),
        text(LEFT + WIDTH // 2, TOP + HEIGHT + 38, "The time of cuBLAS, in µs"),
    ]
    for at, (order, colour) in enumerate(COLOURS.items()):
        parts.append(text(LEFT + WIDTH - 90 + 28 * at, 22, order, fill=colour))
    for ratio in (0.6, 0.7, 0.85, 1.0, 1.2, 1.5, 1.8):
        y, stroke = place(1, ratio)[1], "#555" if ratio == 1 else "#e4e4e4"
        parts.append(f'<path d="M{LEFT} {y}h{WIDTH}" stroke="{stroke}"/>')
        parts.append(text(LEFT - 6, y + 4, str(ratio), "end"))
    for tick in (3, 10, 30, 100, 300, 1000, 3000):
        parts.append(text(place(tick, 1)[0], TOP + HEIGHT + 18, str(tick)))
    for name, us in times.items():
        ratio = us["torch"] / us["tile"]
        x, y = place(us["torch"], ratio)
        circle = f'<circle cx="{x}" cy="{y}" r="3.5" fill="{COLOURS[name[-2:]]}">'
        parts.append(f"{circle}<title>{escape(name)}: {ratio:.2f}</title></circle>")
    return "\n".join([*parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    record = json.loads(args.record.read_text())
    times = {name: it["us"] for name, it in record["results"].items() if name[-2:] in COLOURS}
    if untimed := [name for name, us in times.items() if len(us) < 2]:
        parser.error(f"{args.record} lacks the times of {', '.join(untimed)}")
    if not times:
        parser.error(f"{args.record} has no random problem")
    args.picture.write_text(picture(record["card"], times))
    ratios = sorted((us["torch"] / us["tile"], name) for name, us in times.items())
    mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
    print(f"{len(ratios)} problems, with a geometric mean of {mean:.3f}. The worst:")
    print("\n".join(f"{ratio:.2f} {name}" for ratio, name in ratios[:12]))


if __name__ == "__main__":
    main()
