"""`--seeds`: one ordinary run for each seed, side by side on the cores or on a cluster."""

import logging
from collections.abc import Sequence
from pathlib import Path

from tf_marl._errors import LimitError, UsageError, require_local, require_range
from tf_marl.config import gin_files
from tf_marl.studies.processes import Ended
from tf_marl.studies.runners import runner

_LOG = logging.getLogger("tf_marl")
_MOST_SEEDS = 1000


def configured_seed(configs: Sequence[str], bindings: Sequence[str]) -> int:
    """Reads `train.seed` without importing TensorFlow."""
    seed = gin_files.read(configs, bindings).train_settings().get("seed", 0)
    if not (isinstance(seed, int | float) and seed % 1 == 0):
        raise UsageError("With --seeds, `train.seed` must be written as a whole number. Or give the first with --seed.")
    return int(seed)


def train_seeds(arguments: Sequence[str], root_dir: str, seeds: range, ray: str | None = None) -> None:
    """Runs `tf-marl train` with `arguments` into `root_dir/seed_<n>`, here or on the Ray cluster `ray`.

    Raises:
      SystemExit: A seed has failed or a signal has come. The others have saved and ended by then.
      LimitError: All have finished, and some have found no policy that meets the limits.
    """
    require_local(root_dir)
    require_range(1, _MOST_SEEDS, seeds=len(seeds))
    root = Path(root_dir).expanduser()
    if (root / "run.json").exists():
        raise UsageError(f"{root} is one run. With --seeds, name a directory that is to hold a run for each seed.")
    waiting = list(seeds)
    failure: Ended | None = None
    over_limits = []
    with runner(len(seeds), ray) as processes:
        while True:
            while waiting and processes.has_room and not failure:
                seed = waiting.pop(0)
                own = f"--seed={seed}", f"--root_dir={root / f'seed_{seed}'}"
                processes.start(f"seed {seed}", ["train", *own, *arguments])
            if not processes.running:
                break
            if (ended := processes.wait()).code == LimitError.exit_code:
                over_limits.append(ended.name)
            elif ended.code and not (failure or processes.signal):
                failure = ended
                processes.stop_all()
    if failure:
        _LOG.error("tf-marl: error: %s. No seed is running now, and the same command resumes them all.", failure)
        raise SystemExit(failure.code if failure.code > 0 else 128 - failure.code)
    if processes.signal:
        raise SystemExit(128 + processes.signal)
    if over_limits:
        raise LimitError(f"All runs have finished, but no policy meets the limits in {', '.join(sorted(over_limits))}.")
