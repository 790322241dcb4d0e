"""No files of the source import each other in a circle, also not from inside functions.

import-linter's contract for this compares whole packages, and some of ours span several layers.
"""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("nlnet", cache_dir=None)
    assert graph.direct_import_exists(  # an import inside a function
        importer="nlnet.cli.train_command", imported="nlnet.api"
    )
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(f"These import each other: {' -> '.join(reversed(error.args[1]))}")
