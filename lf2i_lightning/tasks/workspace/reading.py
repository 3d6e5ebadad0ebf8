"""A HistFactory workspace and its signal patch, from JSON files to pyhf's model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.extras import library

_MOST_NAMES = 6


@dataclass(frozen=True)
class Workspace:
    model: Any
    #: The counts, and then the auxiliary data.
    data: np.ndarray
    #: A patch set's values for this signal, such as masses, by their labels.
    point: dict[str, Any]


def pyhf() -> Any:
    return library("pyhf", "pyhf", "A HistFactory workspace")


def read_workspace(
    path: str | Path, patch: str | Path | None, signal: Any, measurement: str | None
) -> Workspace:
    pyhf()
    spec, name = _read(path, "task.path"), str(path)
    point: dict[str, Any] = {}
    if not isinstance(spec, dict) or "channels" not in spec:
        raise InputError(
            f"task.path={path} is no HistFactory workspace, as it has no channels: give the "
            "background-only file, and any patch as task.patch."
        )
    if patch is not None:
        spec, point = _patched(spec, patch, signal)
        name = f"{path} with the patch {patch}"
    elif signal is not None:
        raise InputError("task.signal chooses from a patch set: give that as task.patch.")
    try:
        workspace = pyhf().Workspace(spec)
        _check_channels(workspace, name)
        if measurement is not None and measurement not in workspace.measurement_names:
            raise InputError(f"task.measurement must be one of {workspace.measurement_names}.")
        poi = workspace.get_measurement(measurement)["config"]["poi"]
        _check_modifiers(workspace, poi, name)
        model = workspace.model(measurement, validate=False)
    except InputError:
        raise
    except Exception as error:  # pyhf's errors share no base class
        raise InputError(f"{name} is not a valid workspace: {_cause(error)}") from None
    return Workspace(model, np.array(workspace.data(model), float), point)


def _read(path: str | Path, key: str) -> Any:
    def refuse(word: str) -> None:
        raise ValueError(f"it holds {word}")

    try:
        return json.loads(Path(path).expanduser().read_bytes(), parse_constant=refuse)
    except OSError as error:
        raise InputError(f"{key}={path} can't be read: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{key}={path} is not valid JSON: {error}.") from None


def _patched(spec: dict[str, Any], path: str | Path, signal: Any) -> tuple[Any, dict[str, Any]]:
    patch = _read(path, "task.patch")
    point: dict[str, Any] = {}
    if isinstance(patch, dict) and "patches" in patch:
        patch, point = _from_patch_set(patch, spec, path, signal)
    elif not isinstance(patch, list):
        raise InputError(f"task.patch={path} is neither a JSON patch nor a patch set.")
    elif signal is not None:
        raise InputError(f"task.patch={path} is a single patch, so leave out task.signal.")
    import jsonpatch  # it comes with pyhf

    try:
        return jsonpatch.apply_patch(spec, patch), point
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError) as error:
        raise InputError(
            f"The patch {path} doesn't apply to this workspace ({_cause(error, 100)}): give the "
            "background-only file that it was made for."
        ) from None


def _from_patch_set(
    content: dict[str, Any], spec: dict[str, Any], path: str | Path, signal: Any
) -> tuple[list[Any], dict[str, Any]]:
    entries: list[Any] = content["patches"] if isinstance(content["patches"], list) else []
    described: list[Any] = [
        entry.get("metadata", {}) if isinstance(entry, dict) else {} for entry in entries
    ]
    wanted = (
        list(signal) if isinstance(signal, Sequence) and not isinstance(signal, str) else [signal]
    )
    chosen = [
        entry
        for entry, about in zip(entries, described, strict=True)
        if signal is None or about.get("name") == str(signal) or about.get("values") == wanted
    ]
    if len(chosen) != 1:
        names = ", ".join(str(about.get("name")) for about in described[:_MOST_NAMES])
        raise InputError(
            f"task.signal must name one of the {len(entries)} patches in {path}, or give its "
            f"values; got {signal}. They begin: {names}."
        )
    try:
        # Only the chosen one is validated, as a published set holds hundreds.
        patches = pyhf().PatchSet(content | {"patches": chosen})
        patches.verify(spec)
    except pyhf().exceptions.PatchSetVerificationError:
        raise InputError(
            f"The patch set {path} doesn't apply to this workspace, whose digest is another: give "
            "the background-only file that it was made for, unchanged."
        ) from None
    except Exception as error:
        raise InputError(f"{path} is not a valid patch set: {_cause(error)}") from None
    (patch,) = patches
    return patch.patch, dict(zip(patches.labels, patch.values, strict=True))


def _check_channels(workspace: Any, name: str) -> None:
    for channel, bins in workspace.channel_nbins.items():
        counts = workspace.observations.get(channel, [])
        if len(counts) != bins or min(counts) < 0:
            raise InputError(
                f"{name} needs {bins} observed counts, none negative, in the channel {channel}; "
                f"it has {counts}."
            )
    for channel in workspace["channels"]:
        samples = [sample["name"] for sample in channel["samples"]]
        if len(set(samples)) < len(samples):  # pyhf would keep only the last
            raise InputError(
                f"{name} has two samples of one name in the channel {channel['name']}: if the "
                "workspace holds its signal already, leave out task.patch."
            )


def _check_modifiers(workspace: Any, poi: str, name: str) -> None:
    if (poi, "normfactor") not in workspace.modifiers:
        raise InputError(
            f"{name} has no normfactor called {poi!r}, which its measurement names as the "
            "parameter of interest: if it is background-only, add a signal with task.patch."
        )
    for channel in workspace["channels"]:
        for sample in channel["samples"]:
            for modifier in sample["modifiers"]:
                if modifier["type"] == "normsys" and min(modifier["data"].values()) <= 0:
                    raise InputError(
                        f"{name} has a normsys that is not positive, {modifier['name']} of "
                        f"{sample['name']} in {channel['name']}: it has no interpolation."
                    )


def _cause(error: Exception, most: int = 300) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"
