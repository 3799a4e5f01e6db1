"""A runner whose runs only write the files that a search reads, so that a search takes a moment."""

import json
import math
from pathlib import Path

from tf_marl._migrations.changes import FORMAT
from tf_marl.config import gin_text, stored_text
from tf_marl.studies.processes import Ended

STEPS = 1000
RATE, GAMMA = "Adam.learning_rate", "Objective.gamma"


class Crash(Exception):
    """Ends a pretended run with this exit code and this line."""


def near_a_good_rate(values, seed):
    """The best rate is 0.003, and the default is 0.0001. Nothing else matters."""
    return -abs(math.log10(values.get(RATE, 1e-4) / 3e-3)) + seed % 7 / 100


class Runner:
    """Runs `cores` commands at once. At each `wait`, each of them trains a tenth of its steps.

    Attributes:
      score: Gives a run's score from its bindings and its seed.
      cost: Gives the same for a cost whose limit is 1, if there is one.
      starts: The name, the seed, the bindings and the tenths already trained of each run that was started.
      signal_at: The number of waits after which SIGTERM comes.
      on_step: Called with a run's name and the tenths that it has trained, before it trains another.
    """

    def __init__(self):
        self.score, self.cores, self.signal_at, self.on_step = near_a_good_rate, 1, None, lambda name, done: None
        self.cost = None
        self.starts, self.unread, self.most_at_once = [], [], 0

    def __call__(self, most, ray, on_line):
        self._on_line, self._runs, self._stopped, self._waits, self.signal = on_line, {}, set(), 0, None
        return self

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        pass

    @property
    def running(self):
        return list(self._runs)

    @property
    def has_room(self):
        return len(self._runs) < self.cores

    def start(self, name, arguments):
        options = [word[2:].split("=", 1) for word in arguments if word.startswith("--")]
        lines = "\n".join(text for option, text in options if option == "gin_param")
        values = {gin_text.name_of(x): x.value for x in gin_text.parse(lines, "")}
        root, seed = Path(dict(options)["root_dir"]), int(dict(options)["seed"])
        self._runs[name] = root, values, seed
        self.starts.append((name, seed, values, len(_rows(root))))
        self.most_at_once = max(self.most_at_once, len(self._runs))

    def stop(self, name):
        self._stopped.add(name)

    def wait(self, timeout):
        self._waits += 1
        if self._waits == self.signal_at:
            self.signal = 15
        for name, run in self._runs.items():
            try:
                code = 143 if name in self._stopped else self._train(name, *run)
            except Crash as crash:
                code, line = crash.args
                self._on_line(name, line)
            if code is not None:
                del self._runs[name]
                self._stopped.discard(name)
                return Ended(name, code)
        return None

    def _train(self, name, root, values, seed):
        self.on_step(name, done := len(_rows(root)))
        score, manifest = self.score(values, seed), {"format": FORMAT}
        root.mkdir(parents=True, exist_ok=True)
        lines = [f"train.seed = {seed}", *(f"{key} = {x!r}" for key, x in values.items() if key not in self.unread)]
        (root / "config.gin").write_text("\n".join([*lines, stored_text.UNREAD, *(f"{x} = 1" for x in self.unread)]))
        if done < 10:
            # What a run earns while it explores is not what its policy scores.
            row = {"env_steps": (done + 1) * STEPS // 10, "return_team_sum": score - 5, "loss": -score}
            with (root / "metrics.jsonl").open("a") as file:
                print(json.dumps(row), file=file)
        else:
            metric = values.get("tf_marl.training.PeriodicEvaluation.metric", "return_team_sum").lstrip("-")
            (assets := root / "policy/assets.extra").mkdir(parents=True, exist_ok=True)
            (assets / "team.json").write_text("{}")
            provenance = {"score": score, "scoring": {"metric": metric}}
            if cost := self.cost and self.cost(values, seed):
                provenance["limits"] = {"heat": {"limit": 1, "mean": cost, "met": cost <= 1}}
            (assets / "provenance.json").write_text(json.dumps(provenance))
            manifest["policy"] = {"env_steps": STEPS, "files": {}}
        (root / "run.json").write_text(json.dumps(manifest))
        return 3 * bool(cost and cost > 1) if "policy" in manifest else None


def _rows(root):
    return (root / "metrics.jsonl").read_text().splitlines() if (root / "metrics.jsonl").exists() else []
