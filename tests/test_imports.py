"""The source has no import circle, counting imports inside functions and those only for types."""

import graphlib

import grimp


def test_no_module_leads_back_to_itself():
    graph = grimp.build_graph("featstore", "encoders", "probes", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "probes.estimators.fitting" in imports["probes.estimators.builtin"]  # In a function.
    assert "probes.estimators.sources" in imports["probes.estimators.base"]  # For a type.
    graphlib.TopologicalSorter(imports).prepare()  # A CycleError lists the circle.
