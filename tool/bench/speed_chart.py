#!/usr/bin/env python3
"""Draws the ratios of docs/performance.md, so that the README's chart cannot drift from them.

    tool/bench/speed_chart.py >docs/speed.svg
"""

import html
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/performance.md"
# The page's headings, and what each one's table is held against.
PANELS = {"CPU, float32": "eager, on 2 cores", "CPU, bf16": "autocast, on 2 cores with AMX",
          "CUDA, bf16": "compiled, in its faster 16 bits",
          "Language models, bf16": "compiled, as a CUDA graph",
          "OpenCL, float32": "cuDNN, as a CUDA graph"}
BLUE = 'fill="#2a78d6"'
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, TOP, PITCH = 290, 92, 155, 92, 22


def ratios(page: str, heading: str) -> dict[str, float]:
    """By model, from the first table under the heading. The geometric mean comes last."""
    table = page.split(f"# {heading}\n")[1].split("\n\n|")[1].split("\n\n")[0]
    header, _, *rows = ([cell.strip(" *") for cell in line.strip("|").split("|")]
                        for line in table.splitlines())
    return {row[0]: float(row[header.index("Ratio")]) for row in rows}


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{html.escape(words)}</text>'


def panel(left: int, heading: str, bars: dict[str, float], unit: float) -> list[str]:
    *models, (_, mean) = bars.items()
    zero, bottom = left + LABEL_WIDTH, TOP + PITCH * len(models)
    parts = [text(left, 58, f"{heading}: {mean:.2f}x", ' font-weight="bold" font-size="14"'),
             text(left, 76, f"PyTorch: {PANELS[heading]}", ' fill="#57606a"')]
    for row, (model, ratio) in enumerate(models):
        y = TOP + PITCH * row
        parts += [text(zero - 6, y + 12, model, ' text-anchor="end"'),
                  f'<rect x="{zero}" y="{y}" width="{ratio * unit:.0f}" height="15" {BLUE}/>',
                  text(zero + max(ratio, 1) * unit + 5, y + 12, f"{ratio:.2f}")]
    level = zero + unit
    return [*parts, f'<path d="M{level:.0f} {TOP - 5}V{bottom}" stroke="#1f2328"/>',
            text(level, bottom + 13, "PyTorch", ' text-anchor="middle" fill="#57606a"')]


def main() -> None:
    tables = {heading: ratios(PAGE.read_text(), heading) for heading in PANELS}
    unit = BAR_WIDTH / max(max(bars.values()) for bars in tables.values())
    width, height = 16 + PANEL_WIDTH * len(tables), TOP + PITCH * max(map(len, tables.values())) + 4
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
          ' font-family="sans-serif" font-size="12" fill="#1f2328">')
    print(f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>')
    print(text(16, 28, "A training step's speed over PyTorch's, with each geometric mean",
               ' font-weight="bold" font-size="16"'))
    for index, (heading, bars) in enumerate(tables.items()):
        print(*panel(16 + PANEL_WIDTH * index, heading, bars, unit), sep="\n")
    print("</svg>")


if __name__ == "__main__":
    main()
