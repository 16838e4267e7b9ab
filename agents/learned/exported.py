"""An equivariant policy as plain arrays, and the agent that runs it without torch."""

import dataclasses
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from agents.core import index_network
from agents.core.agent_state import AgentState
from agents.core.compiled import CompiledAgent
from agents.core.protocols import CompiledRule
from agents.learned.facts import deserialize_declaration
from agents.learned.posterior_model import get_posterior_model
from agents.optimized.dense_network import create_dense_network
from agents.optimized.index_network import SimdIndexNetworkRule
from agents.optimized.network_policy import EquivariantScorer, NetworkPolicyRule
from mab_envs.arrays import Floats
from mab_envs.checks import check_boolean, check_choice, check_positive, number_array
from mab_envs.compiled.argmax import create_padded_table
from mab_envs.core.declaration import Declaration
from mab_envs.core.provenance import DataSplit
from mab_envs.core.seeding import RunSeed
from mab_envs.errors import InvalidTypeError, InvalidValueError
from mab_envs.files import FilePath, open_atomic

FORMAT_VERSION = 1
INPUT_SIZES = {"equivariant": 6, "index": index_network.FEATURE_COUNT}
_METADATA_KEYS = "gain", "has_logits", "facts", "training_data", "first_unseen_run"


@dataclasses.dataclass(frozen=True, eq=False)
class PolicyWeights:
    """Everything that determines the actions of an equivariant policy."""

    architecture: str  # a key of `INPUT_SIZES`
    layers: list[Floats]  # [1 + inputs, outputs] matrices whose first row is the bias
    gain: float  # converts a score into a logit
    has_logits: bool  # False for action values, from which no action can be sampled
    facts: dict[str, Any]  # the serialized declaration of the training problem
    training_data: list[DataSplit | None]  # as `Learned.training_data`
    first_unseen_run: int  # of any evaluation seed

    def __post_init__(self) -> None:
        input_size = INPUT_SIZES[check_choice("architecture", self.architecture, INPUT_SIZES)]
        shapes = [number_array("a layer", layer, 2).shape for layer in self.layers]
        if [*(rows - 1 for rows, _ in shapes), 1] != [input_size, *(size for _, size in shapes)]:
            raise InvalidValueError(f"the layers {shapes} do not map {input_size} inputs to 1")
        check_positive("gain", self.gain)
        get_posterior_model(deserialize_declaration(self.facts))

    def save(self, path: FilePath) -> None:
        """Write an .npz file with the arrays `layer_0`, `layer_1`, ... and JSON in `metadata`."""
        metadata = {
            "version": FORMAT_VERSION,
            "architecture": self.architecture,
            "gain": self.gain,
            "has_logits": self.has_logits,
            "facts": self.facts,
            "training_data": self.training_data,
            "first_unseen_run": self.first_unseen_run,
        }
        arrays: dict[str, Any] = {f"layer_{i}": layer for i, layer in enumerate(self.layers)}
        with open_atomic(path) as file:
            np.savez(file, metadata=json.dumps(metadata), **arrays)


def load_policy_weights(path: FilePath) -> PolicyWeights:
    """Read the file that `PolicyWeights.save` writes."""
    try:
        with Path(path).expanduser().open("rb") as file, np.load(file) as arrays:
            metadata = json.loads(arrays["metadata"].item())
            if metadata["version"] <= FORMAT_VERSION:
                layers = [arrays[f"layer_{i}"].astype(float) for i in range(len(arrays) - 1)]
                values = (metadata[key] for key in _METADATA_KEYS)
                return PolicyWeights(metadata["architecture"], layers, *values)
    except (ValueError, TypeError, LookupError, EOFError, zipfile.BadZipFile) as error:
        raise InvalidValueError(
            f"{path} was not written by Learned.export, or it is damaged ({type(error).__name__})"
        ) from error
    raise InvalidValueError(f"{path} was saved by a later release of mab-envs; upgrade to load it")


class ExportedPolicy(CompiledAgent):
    """A policy from `Learned.export`, which runs as a compiled rule and does not need torch.

    Like the model, it supports any number of arms and any horizon, and it keeps the prior of its
    training problem.

    Args:
        weights: The path of the .npz file.
        deterministic: Take the greedy action. If False, sample from the policy.
    """

    needs_horizon = True

    def __init__(self, weights: FilePath | PolicyWeights, deterministic: bool = True) -> None:
        if not isinstance(weights, str | os.PathLike | PolicyWeights):
            raise InvalidTypeError(f"weights must be the path of a file, got {weights!r:.60}")
        self.deterministic = check_boolean("deterministic", deterministic)
        self._weights = (
            weights if isinstance(weights, PolicyWeights) else load_policy_weights(weights)
        )
        self._training_spec = deserialize_declaration(self._weights.facts)
        self.reward_range = self._training_spec.reward_range
        if not (deterministic or self._weights.has_logits):
            raise InvalidValueError("an exported DQN model has no policy to sample from")

    def get_notes(self) -> dict[str, str]:
        """Return whether the actions are greedy or sampled."""
        return {"actions": "greedy" if self.deterministic else "sampled"}

    def get_first_unseen_run(self, seed: RunSeed) -> int:
        """Return the first run of `seed` that is certainly not a training run."""
        return self._weights.first_unseen_run if seed.split == "evaluation" else 0

    @property
    def training_data(self) -> list[DataSplit | None]:
        """The table rows that the model was trained on. None stands for unknown rows."""
        return self._weights.training_data

    def check(self, problem: Declaration) -> None:
        """Reject contexts, and rewards of another range than in training."""
        super().check(problem)
        if problem.context_space is not None:
            raise InvalidValueError(f"{self!r} needs a problem without contexts")
        if not self._training_spec.bounded and problem.reward_range != self.reward_range:
            raise InvalidValueError(
                f"{self!r} was trained on rewards in {self.reward_range}, "
                f"but this problem declares {problem.reward_range}"
            )

    def rule(self, problem: Declaration, rows: int) -> CompiledRule:
        """Create the rule in its initial state.

        Args:
            problem: The problem's declaration.
            rows: The number of runs.

        Returns:
            A rule that has received no rewards.
        """
        weights, horizon = self._weights, problem.horizon or 0
        model = get_posterior_model(self._training_spec)
        posteriors = index_network.create_posterior_moments(rows, problem.arms, horizon, *model)
        network = create_dense_network(weights.layers)
        centre, spread = map(float, self._training_spec.reward_scale)
        scorer: SimdIndexNetworkRule | EquivariantScorer
        if weights.architecture == "index":  # Its scores are in the units of the rewards.
            scorer = SimdIndexNetworkRule(posteriors, network)
            gain, offset = weights.gain / spread, centre
        else:
            log_pulls = create_padded_table(rows, problem.arms, 0.0)
            scorer = EquivariantScorer(
                posteriors, network, log_pulls, model.prior_count, centre, 1 / spread, horizon
            )
            gain, offset = float(weights.gain), 0.0
        return NetworkPolicyRule(
            scorer,
            gain,
            offset,
            is_sampled=int(not self.deterministic),
            run_keys=np.zeros(rows, np.uint64),
            call_counts=np.zeros(rows, np.int64),
            cumulative_weights=np.zeros(problem.arms),
        )

    def _create_agent_state(self, problem: Declaration, runs: int, seed: RunSeed) -> AgentState:
        agent_state = super()._create_agent_state(problem, runs, seed)
        agent_state.rule.run_keys[:] = agent_state.steps.keys
        return agent_state
