"""Writes a Matplotlib figure to the file that a user named."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tf_marl._errors import UsageError, require_choice, require_local
from tf_marl._runtime.replace import replacing

# Text stays text, which can be searched and edited, and is never read as TeX. Journals refuse Type 3 fonts.
_STYLE: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False}


def picture_path(out: str | os.PathLike[str], also: Sequence[str] = ()) -> Path:
    """Returns `out` as a path, if its suffix is that of a picture or one of `also`."""
    from matplotlib.backend_bases import FigureCanvasBase

    require_local(out)
    target, suffixes = Path(out).expanduser(), [f".{x}" for x in FigureCanvasBase.get_supported_filetypes()]
    require_choice("picture format", target.suffix.lower(), [*suffixes, *also])
    return target


def write_file(target: Path, write: Callable[[Path], object]) -> None:
    """Calls `write` on a new file, which then replaces `target`."""
    try:
        with replacing(target.resolve()) as new:
            write(new)
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error}") from error


def save_picture(draw: Callable[[], Any], target: Path) -> None:
    """Writes the figure that `draw` returns, in the format of the path's suffix."""
    import matplotlib
    from matplotlib.text import Text

    with matplotlib.rc_context(_STYLE):
        canvas = draw()
        texts = canvas.findobj(Text)
        if fallbacks := _fallback_fonts("".join(text.get_text() for text in texts)):
            for text in texts:
                text.set_fontfamily([*text.get_fontfamily(), *fallbacks])
        write_file(
            target, lambda new: canvas.savefig(new, format=target.suffix[1:].lower(), dpi=150, bbox_inches="tight")
        )


def _fallback_fonts(text: str) -> list[str]:
    """Returns the families of installed fonts that have the characters which the default font lacks."""
    from matplotlib import font_manager, ft2font

    def lacking(path: str, characters: set[str]) -> set[str]:
        font = ft2font.FT2Font(path)
        return {x for x in characters if not font.get_char_index(ord(x))} if font.scalable else characters

    manager = font_manager.fontManager
    if not (missing := lacking(manager.findfont(font_manager.FontProperties()), set(text) - {"\n"})):
        return []
    # Matplotlib keeps its list of fonts from its first use, and so misses those that were installed since.
    for path in set(font_manager.findSystemFonts()) - {entry.fname for entry in manager.ttflist}:
        with contextlib.suppress(OSError, RuntimeError):
            manager.addfont(path)
    families = []
    for entry in sorted(manager.ttflist, key=lambda entry: entry.name):
        # "Last Resort" has a box for every character.
        if missing and not entry.name.startswith("Last Resort"):
            with contextlib.suppress(OSError, RuntimeError):
                if (left := lacking(entry.fname, missing)) != missing:
                    families.append(entry.name)
                    missing = left
    return families
