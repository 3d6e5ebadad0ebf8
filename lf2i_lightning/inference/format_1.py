"""All that exists only to open runs saved in format 1. Nothing here is fitted."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.adapters.regressor import Regressor, has_std
from lf2i_lightning.estimators.adapters.sbi import SbiPosterior

_RENAMED_ARGUMENTS = {"Procedure": {"witness": "reference_values"}, "Check": {"mended": "repaired"}}
_RENAMED_CLASSES = {"Regressor": "Format1Regressor", "SbiPosterior": "Format1SbiPosterior"}


class Format1Regressor(Regressor):
    """It was calibrated without the variance of a model inside a pipeline."""

    def _own_variance(self, table: Any) -> tuple[Any, Any] | None:
        return super()._own_variance(table) if has_std(self.model) else None


class Format1SbiPosterior(SbiPosterior):
    """It was calibrated on whichever network it was given."""

    def _may_be_a_likelihood(self, network: Any, space: Space) -> bool:
        return False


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
    if tree.get("class") in _RENAMED_CLASSES:
        tree["class"] = _RENAMED_CLASSES[tree["class"]]
    if tree.get("class") == "Procedure" and (rows := tree["arguments"].get("reference_values")):
        arguments = dict(zip(("x", "theta", "values"), rows["tuple"], strict=True))
        one = {"class": "ReferenceValues", "number": -1, "arguments": arguments}
        tree["arguments"]["reference_values"] = {"list": [one]}
    return tree


def filter_of(run: Path, reading: Mapping[str, Any], missing: Sequence[int]) -> dict[str, Any]:
    """What the `reading` of a run on a table lacks: its filter, which only config.yaml has."""
    if "cuts" in reading or not (path := run / "config.yaml").is_file():
        return {}
    import yaml

    from lf2i_lightning.data.catalogue.cuts import cuts_of
    from lf2i_lightning.data.catalogue.features import Features
    from lf2i_lightning.data.catalogue.labels import Labels
    from lf2i_lightning.data.tables.options import as_list
    from lf2i_lightning.data.tables.terms import Filter

    features, labels = (
        Features.from_json(reading["features"]),
        Labels.from_json(reading["labels"], {}),
    )
    cuts: list[str] = []
    for text in as_list(yaml.safe_load(path.read_bytes())["data"].get("filter")):
        with suppress(InputError):  # 0.1 allowed filters that are refused now
            cuts += cuts_of(Filter(text), labels, features.columns, str)
    return {"cuts": cuts, "missing": list(missing)}
