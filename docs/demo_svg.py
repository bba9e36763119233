"""Runs the demo and saves its output as demo.svg: `python docs/demo_svg.py`."""

import asyncio
import io
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI

from gpumend.sandbox.demo import run

WIDTH = 80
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
    # It is no terminal, so that the spinner leaves no trace. The recording keeps the colours.
    picture = Console(file=(printed := io.StringIO()), record=True, width=WIDTH)
    if not asyncio.run(run(picture)):
        sys.exit(printed.getvalue())
    svg = picture.export_svg(title="make demo", theme=MONOKAI, code_format=TEMPLATE, unique_id="t")
    Path(__file__).with_name("demo.svg").write_text(svg)


if __name__ == "__main__":
    main()
