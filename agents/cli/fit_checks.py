"""The checks by simulation that `mab fit` runs after its fits."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from agents.cli.output import check_writable, print_table
from agents.common.files import get_figure_format
from agents.fitting.predictive import check_predictions
from agents.fitting.recovery import MAX_SIMULATIONS, recover_models, recover_parameters
from agents.fitting.result import FitResult
from mab_envs.checks import check_integer
from mab_envs.errors import InvalidValueError

_DEFAULT_SIMULATIONS = 100


@dataclass(frozen=True)
class Checks:
    """The plot file of each requested check, and the number of simulations."""

    predictions: Path | None
    parameters: Path | None
    models: Path | None
    simulations: int | None

    def validate(self, other_paths: list[Path]) -> None:
        """Refuse, before any fit, a plot that cannot be written or that is in `other_paths`."""
        paths = [path for path in (self.predictions, self.parameters, self.models) if path]
        if self.simulations is not None:
            check_integer("simulations", self.simulations, 2, MAX_SIMULATIONS)
            if not paths:
                raise InvalidValueError(
                    "--simulations needs --check-predictions, --recover-parameters or "
                    "--recover-models"
                )
        for index, path in enumerate(paths):
            get_figure_format(path)
            check_writable(path)
            if path.resolve() in map(Path.resolve, [*other_paths, *paths[:index]]):
                raise InvalidValueError(f"two options name the file {path}")

    def run(self, fits: Mapping[str, FitResult], best: str, criterion: str, seed: int) -> None:
        """Print the table of each check, and write its plot."""
        count = self.simulations or _DEFAULT_SIMULATIONS
        if self.predictions:
            check = check_predictions(fits[best], simulations=count, seed=seed)
            print(f"\nObserved means outside the 95% bands of {count} simulations of {best}")
            print_table(check.summary())
            check.plot(self.predictions)
            print(f"Wrote {self.predictions}")
        if self.parameters:
            recovery = recover_parameters(fits[best], simulations=count, seed=seed)
            print(f"\nThe recovery of {count} simulated subjects of {best}")
            print_table(recovery.summary())
            recovery.plot(self.parameters)
            print(f"Wrote {self.parameters}")
        if self.models:
            matrix = recover_models(fits, simulations=count, criterion=criterion, seed=seed)
            print(f"\nThe model that {criterion.upper()} selects, for {count} subjects of each")
            print_table(matrix.confusion)
            matrix.plot(self.models)
            print(f"Wrote {self.models}")
