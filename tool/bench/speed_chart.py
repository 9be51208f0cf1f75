#!/usr/bin/env python3
"""Draws the ratios of docs/performance.md, so that the README's chart cannot drift from them.

    tool/bench/speed_chart.py >docs/speed.svg
"""

import html
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/performance.md"
# Rows of panels: the page's headings, and what each one's table is held against.
PANELS = [{"CUDA, bf16": "compiled, in its faster 16 bits",
           "Language models, bf16": "compiled, as a CUDA graph",
           "CUDA, no option given": "eager, with its defaults",
           "OpenCL, float32": "cuDNN, as a CUDA graph"},
          {"2 cores, float32": "eager", "16 cores, float32": "eager",
           "AMX, bf16": "autocast, on 16 cores", "AVX512-BF16": "autocast, on 4 cores"}]
BLUE = 'fill="#2a78d6"'
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, HEAD_HEIGHT, PITCH = 290, 108, 140, 52, 22
FULL_BAR = 3.5  # A panel with a greater ratio has a scale of its own.


def ratios(page: str, heading: str) -> dict[str, float]:
    """By model, from the first table under the heading. The geometric mean comes last."""
    table = page.split(f"# {heading}\n")[1].split("\n\n|")[1].split("\n\n")[0]
    header, _, *rows = ([cell.strip(" *") for cell in line.strip("|").split("|")]
                        for line in table.splitlines())
    return {row[0]: float(row[header.index("Ratio")]) for row in rows}


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{html.escape(words)}</text>'


def panel(left: int, top: int, heading: str, peer: str, bars: dict[str, float]) -> list[str]:
    *models, (_, mean) = bars.items()
    unit = BAR_WIDTH / max(FULL_BAR, *bars.values())
    zero, first = left + LABEL_WIDTH, top + HEAD_HEIGHT
    bottom = first + PITCH * len(models)
    parts = [text(left, top + 18, f"{heading}: {mean:.2f}x", ' font-weight="bold" font-size="14"'),
             text(left, top + 36, f"PyTorch: {peer}", ' fill="#57606a"')]
    for row, (model, ratio) in enumerate(models):
        y = first + PITCH * row
        parts += [text(zero - 6, y + 12, model, ' text-anchor="end"'),
                  f'<rect x="{zero}" y="{y}" width="{ratio * unit:.0f}" height="15" {BLUE}/>',
                  text(zero + max(ratio, 1) * unit + 5, y + 12, f"{ratio:.2f}")]
    level = zero + unit
    return [*parts, f'<path d="M{level:.0f} {first - 5}V{bottom}" stroke="#1f2328"/>',
            text(level, bottom + 13, "PyTorch", ' text-anchor="middle" fill="#57606a"')]


def main() -> None:
    parts = []
    width, height = 16 + PANEL_WIDTH * max(map(len, PANELS)), 40
    for row in PANELS:
        tables = {heading: ratios(PAGE.read_text(), heading) for heading in row}
        for index, (heading, bars) in enumerate(tables.items()):
            parts += panel(16 + PANEL_WIDTH * index, height, heading, row[heading], bars)
        height += HEAD_HEIGHT + PITCH * max(map(len, tables.values())) + 4
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
          ' font-family="sans-serif" font-size="12" fill="#1f2328">')
    print(f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>')
    print(text(16, 28, "A training step's speed over PyTorch's, with each geometric mean",
               ' font-weight="bold" font-size="16"'))
    print(*parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
