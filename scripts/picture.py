"""Run scripts/demo, and draw what it prints as docs/demo.svg."""

import subprocess
from html import escape
from pathlib import Path

ROOT = Path(__file__).parent.parent
LINE_HEIGHT, CHARACTER_WIDTH, MARGIN = 18, 7.9, 16


def main() -> None:
    demo = subprocess.run(
        [ROOT / "scripts/demo"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True
    )
    lines = demo.stdout[demo.stdout.index("$ ") :].splitlines()
    width, height = int(max(map(len, lines)) * CHARACTER_WIDTH) + 2 * MARGIN, len(lines) * LINE_HEIGHT + 2 * MARGIN
    colours = {"$": "#7ee787", "[": "#8b949e"}
    texts = [
        f'<text x="{MARGIN}" y="{MARGIN + number * LINE_HEIGHT - 5}" fill="{colours.get(line[0], "#e6edf3")}"'
        f' xml:space="preserve">{escape(line)}</text>'
        for number, line in enumerate(lines, 1)
        if line
    ]
    size = f'width="{width}" height="{height}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="13">'
    background = f'<rect {size} rx="8" fill="#0d1117"/>'
    (ROOT / "docs/demo.svg").write_text("\n".join([start, background, *texts, "</svg>\n"]))


if __name__ == "__main__":
    main()
