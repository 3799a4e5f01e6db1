"""Rewrites the absolute paths in a command and in its configs, from home's to a node's and back."""

import ast
import dataclasses
import json
import re
from collections.abc import Callable, Collection
from pathlib import Path

from tf_marl.config.manifest import MANIFEST

# On a node, the user's home directory has this path too.
TILDE = "/~"
_COMMENT_OR_TEXT = re.compile(r"""#.*|'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""")


@dataclasses.dataclass(frozen=True)
class Relocation:
    """Puts `prefix` before each of the `names` that starts with / or ~. A relative name holds on the node as it is."""

    prefix: str
    names: Collection[str]

    def argument(self, word: str) -> str:
        """Returns a word of the command for the node."""
        option, _, value = word.partition("=")
        if option == "--gin_param":
            return f"{option}={self.gin(value)}"
        if not option.startswith("--"):
            return self._start_for(word) + word
        return f"{option}={self._start_for(value)}{value}" if option == "--root_dir" else word

    def gin(self, text: str) -> str:
        """Returns gin text for the node."""

        def relocated(match: re.Match[str]) -> str:
            try:
                return match[0][0] + self._start_for(ast.literal_eval(match[0])) + match[0][1:]
            except SyntaxError:
                return match[0]

        return _COMMENT_OR_TEXT.sub(relocated, text)

    def at_home(self, text: str) -> str:
        """Returns any text from the node with home's paths."""
        return text.replace(self.prefix + TILDE, "~").replace(self.prefix, "")

    def _start_for(self, name: str) -> str:
        return {"/": self.prefix, "~": f"{self.prefix}/"}.get(name[:1], "") if name in self.names else ""


def rewritten(path: Path, name: str, rewrite: Callable[[str], str]) -> bytes:
    """Returns a gin file after `rewrite`. If its `name` is a manifest's, that applies to its copy of the config."""
    text = path.read_bytes().decode("utf-8", "surrogateescape")
    if name != MANIFEST:
        return rewrite(text).encode("utf-8", "surrogateescape")
    try:
        manifest = json.loads(text)
        if (lines := [rewrite(line) for line in manifest["config"]]) != manifest["config"]:
            return (json.dumps(manifest | {"config": lines}, indent=1) + "\n").encode()
    except (ValueError, LookupError, TypeError):  # It has no copy, or the run will say that it is damaged.
        pass
    return path.read_bytes()
