"""Puts a stored run's bindings in force. The code that one names is imported only when its value is used."""

import copy
import dataclasses
import sys
from pathlib import Path
from typing import Any

from gin.config_parser import BindingStatement, ImportStatement

from tf_marl._errors import UsageError
from tf_marl._runtime import gin_state
from tf_marl._runtime.gin_state import MACRO, Key
from tf_marl.config import gin_files, gin_names, lookup, manifest, named_code
from tf_marl.config.gin_text import Reference, Statement, leaves
from tf_marl.environments.making.names import names_file, resolve


class StoredBindings:
    """The bindings in the `config.gin` of the run in `root`."""

    def __init__(self, root: Path) -> None:
        self._root, self._reading = root, gin_files.read_stored(root / manifest.CONFIG)
        self._macros = [x for x in self._reading.assignments if not x.arg_name]
        self._imports = [x for x in self._reading.statements if isinstance(x, ImportStatement)]
        self._env = [x for x in self._reading.assignments if lookup.sets_env(x)][-1:]

    def bind(self) -> None:
        """Binds those of the configurables that are registered. Any other's follow once its module is imported."""
        gin_state.bind(self._bindings())

    def literal(self, key: Key) -> Any:
        """Returns a value as it is written, or `None`. Nothing is imported or evaluated."""
        statement = self._statements().get(key)
        return self._reading.expanded(statement.value) if statement else None

    def import_modules(self) -> None:
        """Imports what the run's `import` lines name, if it is trusted."""
        self._import(self._imports)

    def value_of(self, key: Key, statement: BindingStatement) -> Any:
        """Imports what the statement needs, if it is trusted, and returns its value as gin holds it."""
        if statement in self._env:
            self._import([statement, *self._imports])
        else:
            name = str(self._reading.expanded(self._env[0].value)) if self._env else ""
            home = Path(name.rpartition(":")[0]).stem if names_file(name) else name.rpartition(":")[0]
            others = [x for x in self._imports if x.module != home]
            self._import([statement, *others])
            if not (self._is_known(statement) and all(x.module in sys.modules for x in others)):
                self._import([*self._env, *self._imports])  # It is defined in the environment's module, or beside it.
        return lookup.bindings_of(self._reading.only([*self._macros, statement]), lenient=True)[key].value

    def _import(self, statements: list[Statement]) -> None:
        named_code.require_trust(self._root, self._reading, statements)
        lookup.import_modules(self._reading.only([*self._macros, *statements]), lenient=True)
        bound = gin_state.bound()
        gin_state.bind({key: x for key, x in self._bindings().items() if key not in bound and _is_users(key)})

    def _bindings(self) -> dict[Key, Any]:
        deferred = {key: _Deferred(self, key, x) for key, x in self._statements().items() if self._needs_code(x)}
        return lookup.values(lookup.bindings_of(self._reading, lenient=True)) | deferred

    def _statements(self) -> dict[Key, BindingStatement]:
        return lookup.latest_statements(self._reading, lenient=True)

    def _needs_code(self, statement: BindingStatement) -> bool:
        if named_code.names_code(statement, self._reading):
            return True
        value = self._reading.expanded(statement.value) if statement in self._env else None
        # One of the imports may register a Gymnasium id.
        return not all(map(is_resolvable, value.values() if isinstance(value, dict) else [value]))

    def _is_known(self, statement: BindingStatement) -> bool:
        references = [x for x in leaves(statement.value) if isinstance(x, Reference)]
        try:
            return all(lookup.selector_of(x.name.rpartition("/")[2], statement, self._reading) for x in references)
        except UsageError:
            return False


@dataclasses.dataclass(frozen=True)
class _Deferred:
    """Stands in for a value that names code. Gin deep-copies a value to use it."""

    source: StoredBindings
    key: Key
    statement: BindingStatement

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self.source.value_of(self.key, self.statement))


def is_resolvable(name: Any) -> bool:
    """Returns whether the name of an environment is found. That imports its module."""
    try:
        resolve(name)
    except UsageError:
        return False
    return True


def _is_users(key: Key) -> bool:
    return key.selector != MACRO and not gin_names.is_ours(key.selector)
