"""A film of one episode."""

import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf_marl._errors import UsageError, missing_extra, require_choice, require_count, require_local, require_range
from tf_marl._runtime.replace import replacing
from tf_marl.environments import Environment
from tf_marl.evaluation.evaluator import seeded_game
from tf_marl.policies.script import scripts_errors
from tf_marl.seats.fixed import Source


def record_video(
    policy: Source,
    env: Environment,
    path: str | os.PathLike[str],
    seed: int = 0,
    *,
    fps: float = 10,
    max_steps: int = 1000,
    fixed: Mapping[str, Source] | None = None,
) -> None:
    """Films one episode of the environment's first copy, and so on a task set of its first task.

    Args:
      policy: Acts, as in `evaluate`.
      env: A native environment that draws, or one from `environments.load(..., render=True)`.
      path: A `.gif` or `.mp4` file. Writing either needs the `video` extra.
      seed: Seeds the episode.
      fps: Frames a second. There is one frame for each step.
      max_steps: The film stops here if the episode goes on.
      fixed: Who plays some of the seats, as in `evaluate`.
    """
    require_local(path)
    target = Path(path).expanduser().resolve()
    suffix = target.suffix.lower()
    require_choice("video format", suffix, [".gif", ".mp4"])
    require_range(0.1, 100, fps=fps)
    require_count(max_steps=max_steps)
    if target.is_dir():
        raise UsageError(f"{target} is a directory. Give the name of a file.")
    try:
        import imageio.v2 as imageio
        import imageio_ffmpeg  # noqa: F401
    except ImportError as error:
        raise missing_extra("A video", "video", error) from error

    game, first_seed, _ = seeded_game(policy, env, 1, seed, max_steps, fixed)
    pictures = game.pictures(first_seed)
    first = next(pictures)
    if first is None:
        raise UsageError(
            "The environment draws no picture. One in Python must support `render_mode='rgb_array'` and be loaded "
            "with `render=True`. A native one must define `render`."
        )
    options: Any = {"duration": 1000 / fps, "loop": 0} if suffix == ".gif" else {"fps": fps, "macro_block_size": 2}
    # H.264 needs an even height and width.
    padding = [(0, size % 2 * (suffix == ".mp4")) for size in first.shape[:2]] + [(0, 0)]
    with scripts_errors(), replacing(target) as new, imageio.get_writer(new, mode="I", **options) as writer:
        for picture in itertools.chain([first], itertools.islice(pictures, max_steps)):
            if picture is not None:  # Some environments stop drawing once their agents are gone.
                writer.append_data(np.pad(picture, padding, "edge"))
