"""Writing for people and for scripts. Text from outside is only ever shown, never interpreted."""

import json
import textwrap
from collections.abc import Collection, Iterable, Sequence

import msgspec
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

_GAP = "  "
_NARROWEST_WRAP = 20


class _Output(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def plain(text: str) -> str:
    """With control characters spelt out, so that none reaches the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def line(text: str = "", style: str = "") -> Text:
    return Text(plain(text), style)


def show(*blocks: Text | str) -> None:
    """Each block on lines of its own. Long lines are left to the terminal, so that no name is cut."""
    _Output(soft_wrap=True).print(Text("\n").join(line(b) if isinstance(b, str) else b for b in blocks))


def show_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def table(
    headings: Sequence[str] | None, rows: Iterable[Sequence[object]], *, right: Collection[int] = (), indent: int = 0
) -> Text:
    """One line a row, for grep and awk. Only on a terminal does the last column wrap, and then between words."""
    cells = [[plain(str(cell)) for cell in row] for row in ([headings, *rows] if headings else rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    margin = indent + sum(widths[:-1]) + len(_GAP) * (len(widths) - 1)
    console = Console()
    room = console.width - margin if console.is_terminal else 0
    lines = []
    for row in cells:
        padded = [_pad(cell, widths[index], index in right) for index, cell in enumerate(row)]
        if _NARROWEST_WRAP <= room < cell_len(row[-1]):
            parts = textwrap.wrap(row[-1], room, break_long_words=False, break_on_hyphens=False)
            padded[-1] = f"\n{' ' * margin}".join(parts)
        lines.append((" " * indent + _GAP.join(padded)).rstrip())
    text = Text("\n".join(lines))
    if headings:
        text.stylize("bold", 0, len(lines[0]))
    return text


def _pad(cell: str, width: int, right: bool) -> str:
    spaces = " " * (width - cell_len(cell))
    return spaces + cell if right else cell + spaces
