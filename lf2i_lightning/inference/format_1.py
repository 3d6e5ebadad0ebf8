"""All that exists only to open runs saved in format 1. Nothing here is fitted."""

from typing import Any

_RENAMED_ARGUMENTS = {"Procedure": {"witness": "reference_values"}, "Check": {"mended": "repaired"}}


def migrate(tree: Any) -> Any:
    """The JSON tree of a procedure in format 1, as format 2 has it."""
    if isinstance(tree, list):
        return [migrate(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    tree = {key: migrate(item) for key, item in tree.items()}
    for old, new in _RENAMED_ARGUMENTS.get(tree.get("class", ""), {}).items():
        if old in tree["arguments"]:
            tree["arguments"][new] = tree["arguments"].pop(old)
    if tree.get("class") == "Procedure" and (rows := tree["arguments"].get("reference_values")):
        arguments = dict(zip(("x", "theta", "values"), rows["tuple"], strict=True))
        one = {"class": "ReferenceValues", "number": -1, "arguments": arguments}
        tree["arguments"]["reference_values"] = {"list": [one]}
    return tree
