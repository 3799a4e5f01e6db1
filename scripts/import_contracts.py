"""A contract for import-linter, whose own patterns cannot tell a private module by its underscore."""

from typing import Any

from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    """No package imports a module that another package keeps private, such as `tf_marl.optim._rule`."""

    def check(self, graph: Any, verbose: bool) -> ContractCheck:
        breaches = [
            f"{importer} -> {imported}"
            for imported in sorted(graph.modules)
            if any(part.startswith("_") for part in imported.split(".")[2:])
            for importer in sorted(graph.find_modules_that_directly_import(imported))
            if importer.split(".")[:2] != imported.split(".")[:2]
        ]
        return ContractCheck(kept=not breaches, metadata={"breaches": breaches})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for breach in check.metadata["breaches"]:
            output.print_error(breach, bold=False)
