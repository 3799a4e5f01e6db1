"""Writing a Matplotlib figure to the file that a user named."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tf_marl._errors import UsageError, require_choice, require_local
from tf_marl._runtime.replace import replacing

# Text stays text, which can be searched and edited, and is never read as TeX. Journals refuse Type 3 fonts.
_STYLE: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False}


def picture_path(out: str | os.PathLike[str]) -> Path:
    from matplotlib.backend_bases import FigureCanvasBase

    require_local(out)
    target, suffixes = Path(out).expanduser(), [f".{x}" for x in FigureCanvasBase.get_supported_filetypes()]
    require_choice("picture format", target.suffix.lower(), suffixes)
    return target


def save_picture(draw: Callable[[], Any], target: Path) -> None:
    """Writes the figure that `draw` returns, in the format of the path's suffix."""
    import matplotlib

    with matplotlib.rc_context(_STYLE):
        canvas = draw()
        try:
            with replacing(target.resolve()) as new:
                canvas.savefig(new, format=target.suffix[1:].lower(), dpi=150, bbox_inches="tight")
        except OSError as error:
            raise UsageError(f"Cannot write {target}: {error}") from error
