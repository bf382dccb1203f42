"""A contract for import-linter, whose own wildcards cannot match a leading underscore."""

from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    def check(self, graph, verbose):
        private = [name for name in graph.modules if any(part.startswith("_") for part in name.split(".")[2:])]
        imports = [
            f"{importer} -> {name}"
            for name in private
            for importer in graph.find_modules_that_directly_import(name)
            if importer.split(".")[:2] != name.split(".")[:2]
        ]
        return ContractCheck(kept=not imports, metadata={"imports": sorted(imports)})

    def render_broken_contract(self, check):
        for line in check.metadata["imports"]:
            output.print_error(line)
