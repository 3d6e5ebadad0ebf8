"""Weights & Biases, as a Lightning logger whose failures cost a warning and never a result."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger

from lf2i_lightning.app.settings import flatten
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.training.callbacks import HEADLINE
from lf2i_lightning.training.history import Losses

_MODES = ("offline", "online", "shared", "disabled")
_OLD_MODES = {"dryrun": "offline", "run": "online"}


class WandbTracker(Logger):
    """One W&B run, from `start` until the `with` block ends.

    Lightning's `WandbLogger` leaves its run open for the next job of a sweep, sets the mode for
    the whole process, and raises when W&B does.
    """

    def __init__(self, folder: str, mode: str = "offline", **options: Any) -> None:
        super().__init__()
        if (mode := _OLD_MODES.get(mode, mode)) not in _MODES:
            raise InputError(f"logger.wandb.mode must be one of {list(_MODES)}; got {mode!r}.")
        self.folder, self.mode, self.options = Path(folder), mode, options
        self.options["name"] = options.get("name") or self.folder.name
        self.run: Any = None
        self.started = False

    @property
    def name(self) -> str:
        return "wandb"

    @property
    def version(self) -> str | None:
        return self.run and self.run.id

    def start(self, settings: dict[str, Any]) -> None:
        if self.started or self.mode == "disabled":
            return
        self.started = True
        # The command restores the environment after each job.
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        offline = self.mode == "offline"
        if offline:
            # Staged tables then stay with the run, rather than pile up in the home folder.
            for place in ("DATA", "CACHE"):
                os.environ[f"WANDB_{place}_DIR"] = str(self.folder / "wandb" / place.lower())
        with self._guarded():
            import wandb

            self.run = wandb.init(
                **self.options,
                dir=self.folder,
                config=settings,
                mode=self.mode,  # type: ignore[arg-type]
                reinit="create_new",
                settings=wandb.Settings(
                    console="off",
                    silent=offline,
                    disable_git=offline,
                    x_disable_meta=offline,
                    x_disable_stats=offline,
                    x_disable_machine_info=offline,
                ),
            )
            self.run.define_metric("*", step_metric="trainer/global_step")

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The run's whole config went with `start`."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.run is not None:
            with self._guarded():
                self.run.log({**metrics, "trainer/global_step": step})

    def log_losses(self, losses: Losses) -> None:
        """Those of an estimator that was trained before this run began."""
        points = [(step, name, loss) for name, curve in losses.items() for step, loss in curve]
        for step, name, loss in sorted(points):
            self.log_metrics({name: loss}, step)

    def log_results(self, metrics: dict[str, Any]) -> None:
        """The figures, the table of coverage and the procedure, from the finished run's folder."""
        if self.run is None:
            return
        with self._guarded():
            import wandb

            rows = [
                [method, float(level), *(found.get(name) for name in HEADLINE)]
                for method, details in metrics.get("methods", {}).items()
                for level, found in details["levels"].items()
            ]
            results = {
                f"figures/{path.stem}": wandb.Image(str(path))
                for path in sorted((self.folder / "figures").glob("*.png"))
            } | {"coverage_table": wandb.Table(["method", "level", *HEADLINE], rows)}
            if metrics.get("objective") is not None:
                results["objective"] = metrics["objective"]
            self.run.log(results)
            kept = [key for key in ("verdict", "measurement", "seconds") if key in metrics]
            self.run.summary.update(flatten({key: metrics[key] for key in kept}))
            artifact = wandb.Artifact(f"procedure-{self.run.id}", type="procedure")
            for name in ("procedure.json", "procedure.safetensors", "metrics.json", "report.html"):
                if (self.folder / name).exists():
                    artifact.add_file(str(self.folder / name), skip_cache=True, policy="immutable")
            self.run.log_artifact(artifact)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, *failure: Any) -> None:
        if self.started:
            with self._guarded():
                import wandb

                if self.run is not None:
                    self.run.finish(exit_code=int(kind is not None))
                wandb.teardown()  # or its service keeps this job's folders for the next
            self.run = None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            print(f"warning: W&B failed, and the run goes on without it: {error}", file=sys.stderr)
            self.run = None
