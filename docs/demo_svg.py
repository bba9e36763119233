"""Runs the demo and saves its output as demo.svg: `python docs/demo_svg.py`."""

import asyncio
import io
import re
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from gpumend.sandbox.demo import run

WIDTH = 116
FOLLOWED = "gpu-1"
# Rich's own template loads a web font.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" role="img">
<title>The output of gpumend demo</title>
<style>
text {{ font: {char_height}px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}{matrix}</g>
</svg>
"""


def main() -> None:
    terminal = Console(file=(printed := io.StringIO()), force_terminal=True, color_system="standard", width=WIDTH)
    if not asyncio.run(run(terminal)):
        sys.exit(printed.getvalue())
    lines = [Text.from_ansi(line) for line in printed.getvalue().splitlines()]
    narrated = [index for index, line in enumerate(lines) if re.match(r" *\d+\.\ds ", line.plain)]
    others = {index for index in narrated if lines[index].plain.split()[1] != FOLLOWED}
    picture = Console(file=io.StringIO(), record=True, width=WIDTH, highlight=False)
    for index, line in enumerate(lines):
        if index not in others:
            picture.print(line)
        if index == narrated[-1]:
            picture.print(
                Text(f"       ({len(others)} lines about the other nodes are left out of this picture)", "dim")
            )
    svg = picture.export_svg(title="make demo", theme=MONOKAI, code_format=TEMPLATE, unique_id="t")
    Path(__file__).with_name("demo.svg").write_text(svg)


if __name__ == "__main__":
    main()
