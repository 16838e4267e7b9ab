"""The agents that a command compares, and the ranked table that it prints."""

import math

from gymnasium.spaces import Box

from agents.cli.output import print_rows
from agents.core.action_support import list_supported_agents
from agents.core.agent import Agent
from agents.evaluation.adapters import normalize_agents
from agents.evaluation.result import Result
from agents.evaluation.result_data import get_reference_name
from agents.registry import make_agent, parse_agent
from agents.reports.cells import Interval
from agents.reports.tables import create_ranking_table
from mab_envs.core.declaration import Declaration
from mab_envs.core.stopping import has_stop_actions
from mab_envs.decisions.base import BayesianModel
from mab_envs.errors import InvalidValueError

CLASSICAL_AGENTS = ("random", "greedy", "epsilon-greedy", "ucb", "thompson", "ab-test")
NONSTATIONARY_AGENTS = (
    "discounted-ucb",
    "discounted-thompson",
    "sliding-window-ucb",
    "sliding-window-thompson",
    "glr-klucb",
    "klucb",
    "exp3",
)


def check_trust_is_used(trust: bool, texts: list[str] | None) -> None:
    """Reject `--trust` unless a value of `--agent` names a zip."""
    if trust and not any(".zip" in text.lower() for text in texts or ()):
        raise InvalidValueError("--trust has no effect without a zip in --agent")


def parse_agents(
    texts: list[str], spec: Declaration, trust: bool = False
) -> dict[str, list[Agent]]:
    """Parse the values of `--agent` into agents by label, expanding "classical" for `spec`."""
    agents: list[object] = []
    for text in texts:
        if text.lower() == "classical":
            agents += map(make_agent, _get_default_agent_names(spec))
        else:
            agents.append(parse_agent(text, trust))
    return {label.removesuffix("()"): group for label, group in normalize_agents(agents).items()}


def _get_default_agent_names(spec: Declaration) -> tuple[str, ...]:
    """Return the classical agents, and those that suit the task model, features or drift."""
    if isinstance(spec.model, BayesianModel):
        return ("bayes-observer", *(("random",) if spec.continuous else CLASSICAL_AGENTS))
    if spec.slate_size or has_stop_actions(spec):
        return tuple(list_supported_agents(spec))
    if spec.continuous:
        return ("random",)
    names: tuple[str, ...] = CLASSICAL_AGENTS
    if isinstance(spec.context_space, Box):
        names += ("lin-ucb", "lin-thompson")
    if not spec.stationary:
        names += tuple(name for name in NONSTATIONARY_AGENTS if _is_supported(name, spec))
    return names


def _is_supported(agent_name: str, spec: Declaration) -> bool:
    try:
        make_agent(agent_name).check(spec)
    except ValueError:
        return False
    return True


def print_ranking(result: Result) -> None:
    """Print the ranking table, with each agent's regret in excess of the best agent's."""
    ranked, seed, table = result.ranking(), result.setup.seed, create_ranking_table(result, [])
    for label, row in zip(ranked, table.rows, strict=True):
        del row["Rank"]
        excess, notes = result.difference(label, ranked[0]), row.pop("Notes", None)
        interval = Interval(excess.mean, excess.low, excess.high)
        row["Excess regret"] = "" if label == ranked[0] else interval
        if "best_action_rate" in result.metrics:
            best_action_rate = result.average_members(label, "best_pulls").mean() / result.horizon
            row["Best-action rate"] = f"{best_action_rate:.1%}"
        if "error_rate" in result.metrics:
            row["Error rate"] = f"{result.estimate_error_rate_curve(label).mean[-1]:.1%}"
        if notes:
            row["Notes"] = notes
    first_run = f" from run {seed.first_run:,}" if seed.first_run else ""
    print(f"{result.title}, seed {seed.seed}{first_run}; ± is a 95% interval")
    print_rows(table.headings, table.format_rows())
    for key, curve in result.references.items():
        if math.isfinite(curve[-1]):
            print(f"{get_reference_name(key)}: {curve[-1]:.4g}")
    for note in result.format_env_notes():
        print(note)
