"""`--help`. Hydra's own takes a second, as it copies every schema for each group that it lists."""

from collections.abc import Sequence
from pathlib import Path
from string import Template

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

_FLAGS = {"--help", "-h"}


def asks_for_plain_help(arguments: Sequence[str]) -> bool:
    """With any other flag, such as `--config-dir`, it is Hydra's to answer."""
    flags = {word for word in arguments if word.startswith("-")}
    return bool(flags) and flags <= _FLAGS


def usage(configs: Path, config_name: str, arguments: Sequence[str]) -> str:
    overrides = [word for word in arguments if word not in _FLAGS]
    with initialize_config_dir(str(configs), version_base="1.3"):
        config = compose(config_name, overrides, return_hydra_config=True)
    options: dict[str, list[str]] = {}
    for path in sorted(configs.glob("*/*.yaml")):
        options.setdefault(path.parent.name, []).append(path.stem)
    keys = [str(key) for key in config if key != "hydra"]
    return Template(config.hydra.help.template).safe_substitute(
        APP_CONFIG_GROUPS="".join(
            f"{group}: {', '.join(names)}\n" for group, names in options.items()
        ),
        CONFIG=OmegaConf.to_yaml(OmegaConf.masked_copy(config, keys)),
    )
