"""The base class of agents whose rule is compiled."""

import copy
import dataclasses
import warnings
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from agents.core.agent import Agent
from agents.core.agent_file import write_agent_file
from agents.core.agent_record import create_agent, create_record
from agents.core.agent_state import (
    AgentState,
    choose_batch,
    choose_batch_masked,
    create_agent_state,
    select_update_function,
    update_batch,
)
from agents.core.count_updates import add_summary, check_count_support, summarize_counts
from agents.core.env_info import EnvInfo
from agents.core.log_updates import LoggedSteps, replay_steps
from agents.core.probabilities import (
    ProbabilityKernel,
    bind_probability_kernel,
    require_matching_method,
    run_probability_kernel,
)
from agents.core.protocols import CompiledRule
from agents.core.recommenders import add_sample_means, bind_recommender
from agents.core.rule_tables import (
    EXTENSIBLE_CLASSES,
    Tables,
    collect_tables,
    consists_of,
    copy_tables,
    find_state,
    format_settings,
    get_class_name,
    have_equal_layout,
    iterate_states,
    refresh_derived_tables,
)
from agents.core.sample_means import TIE_BREAK_STEP
from agents.core.validation import StepCounterCheck, create_context_writer, validate_contexts
from mab_envs.arrays import Bools, Floats, Ints
from mab_envs.checks import check_memory_limit
from mab_envs.compiled.cached_views import CachedViewsMixin
from mab_envs.compiled.kernel import Kernel, measure_bytes_per_run
from mab_envs.core.declaration import Declaration
from mab_envs.core.seeding import RunSeed
from mab_envs.core.simulator import create_step_buffer
from mab_envs.core.slates import SlateBuffer
from mab_envs.errors import InvalidValueError
from mab_envs.files import FilePath

_FAST_ACTION_TYPES = (int, np.int64)
_FAST_REWARD_TYPES = (float, int, np.float64)
_MEMORY_CHECK_THRESHOLD = 10**6  # table entries, below which measuring the state is not worthwhile


class CompiledAgent(CachedViewsMixin, Agent):
    """The base class of agents that implement only `rule`, which is compiled with Numba.

    `compare` runs such an agent without calling Python between steps, and so without calling `act`
    or `update`. A subclass that overrides either must declare `supports_compiled_rollout`: False
    to have them called, or True if they may be bypassed. Otherwise it gets False and a warning.

    Attributes:
        invalid_action_message: The error text for a rule that returns an invalid action.
        cost_exponent: The time of a step is proportional to the number of arms to this power.
        reads_whole_state: Whether most steps read most of a run's tables. `compare` then
            interleaves only as many runs as fit in the L2 cache.
    """

    supports_compiled_rollout: ClassVar[bool] = True
    invalid_action_message = "chose no available action; is one of its scores NaN?"
    cost_exponent = 1
    reads_whole_state = False

    agent_state: AgentState
    choose_kernel: Kernel
    learn_kernel: Kernel  # applies the problem's delay
    _fast_path_enabled = False  # enables the scalar path for one run with arms and no delay

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        names = {"act", "update", "supports_compiled_rollout"}
        nearest_base = next(base for base in cls.__mro__ if names & vars(base).keys())
        if "supports_compiled_rollout" not in vars(nearest_base):
            cls.supports_compiled_rollout = False
            warnings.warn(
                f"{cls.__name__} overrides act or update, so compare calls them from Python, which "
                "is many times slower. Set the class attribute supports_compiled_rollout to False "
                "to accept that, or to True to let compare bypass the overrides.",
                stacklevel=3,  # the class statement, above ABCMeta.__new__
            )

    @abstractmethod
    def rule(self, problem: Declaration, rows: int) -> CompiledRule:
        """Create the rule in its initial state.

        Args:
            problem: The problem's declaration.
            rows: The number of rows that the rule's tables need: one per run and discrete context.

        Returns:
            A `@state` tuple with the methods `choose(step)` and `learn(step, action, reward)`.
            For a slate or a duel they are `choose(step, slate)` and `learn(step, slate, feedback)`.
        """

    def act(self, observation: object, mask: ArrayLike | None = None) -> Any:
        """Select an action, as `Agent.act` does, with a fast path for a single environment."""
        if (
            self._fast_path_enabled
            and mask is None
            and (self._fast_write_context is None or self._fast_write_context(observation))
            and self._fast_choose(0, 1, self._act_count) == 0
        ):
            self._act_count += 1
            return self._fast_action[0]
        return super().act(observation, mask)

    def update(
        self, observation: object, action: Any, reward: Any, propensity: ArrayLike | None = None
    ) -> None:
        """Learn from one step, as `Agent.update` does, with a fast path for scalars."""
        if (
            self._fast_path_enabled
            and propensity is None
            and type(action) in _FAST_ACTION_TYPES
            and type(reward) in _FAST_REWARD_TYPES
        ):
            low, high = self._accepted_reward_range
            if (
                0 <= action < self._fast_arms
                and low <= reward <= high
                and (self._fast_write_context is None or self._fast_write_context(observation))
            ):
                self._fast_action[0] = action
                self._fast_reward[0] = reward
                self._fast_learn(0, 1, 0)
                return
        super().update(observation, action, reward, propensity)

    def update_from_counts(self, *, successes: ArrayLike, trials: ArrayLike) -> None:
        """Learn from aggregated rewards, as `Agent.update_from_counts` describes."""
        self._require_state_in_rule("update_from_counts")
        self.problem.require_scalar_action("update_from_counts")
        check_count_support(self, self.agent_state.rule)
        summary = summarize_counts(successes, trials, self.problem, self.runs)
        agent_state = self._copy_state_from(self.agent_state)
        self._check_settings(agent_state)
        add_summary(agent_state.rule, summary)
        agent_state.steps.update_counts[:] += summary.pulls.sum(axis=1).astype(np.int64)
        refresh_derived_tables(agent_state.rule)
        self._bind_state(agent_state)

    def add_arm(self, name: str | None = None, prior: tuple[float, float] | None = None) -> int:
        """Add an untried arm and return its index, as `Agent.add_arm` describes."""
        env_info, arm = self._require_state_in_rule("add_arm"), self.problem.arms
        self.problem.require_scalar_action("add_arm")
        if self.problem.continuous or not consists_of(self.agent_state.rule, EXTENSIBLE_CLASSES):
            return super().add_arm(name, prior)
        self._check_settings(self._copy_state_from(self.agent_state))
        problem = _add_declared_arm(self.problem, name)
        extended = copy.copy(self)  # `self` changes only after every step has succeeded
        extended._extend_prior(prior)
        extended.check(problem)
        extended.problem, extended._env_info = problem, env_info._replace(declaration=problem)
        agent_state = extended._copy_state_from(self.agent_state)
        refresh_derived_tables(agent_state.rule)
        extended._bind_state(agent_state)
        vars(self).update(vars(extended))
        return arm

    def save(self, path: FilePath) -> Path:
        """Write the agent to a file for `load_agent`, as `Agent.save` describes."""
        self._require_state_in_rule("save")
        record = create_record(self)
        record |= {"act_count": self._act_count, "update_count": self._update_count}
        try:
            restored = create_agent(type(self), record, None)
        except ValueError:  # A declaration's model has no stored form.
            restored = create_agent(type(self), record, self.problem.model)
            record["needs_model"] = True
        self._check_settings(restored.agent_state)
        write_agent_file(path, record, collect_tables(self.agent_state), self._get_python_tables())
        return Path(path)

    def create_probability_kernel(self, masked: bool = False) -> ProbabilityKernel | None:
        """Compile the kernel that writes the action probabilities for the buffered contexts.

        Run it before the choose kernel, with the same arguments. It is valid until `reset`.

        Args:
            masked: Whether the kernel applies `agent_state.steps.mask`.

        Returns:
            The kernel and the [run, arm] array that it fills, or None if there is no such kernel.
        """
        self._require_env_info()
        if not (isinstance(self.problem.action_space, Discrete) and self.supports_compiled_rollout):
            return None
        return bind_probability_kernel(self.agent_state, masked)

    def measure_bytes_per_run(self, problem: Declaration) -> int:
        """Return the bytes of state that each run on `problem` needs."""
        check_memory_limit(f"{self!r}'s tables", 8 * problem.contexts * problem.arms)
        return measure_bytes_per_run(
            lambda runs: self._create_agent_state(problem, runs, RunSeed(0))
        )

    def _create_agent_state(self, problem: Declaration, runs: int, seed: RunSeed) -> AgentState:
        rows = runs * problem.contexts
        rule = add_sample_means(self.rule(problem, rows), problem, rows)
        return create_agent_state(rule, problem, runs, seed)

    def _start(self, env_info: EnvInfo, seed: RunSeed) -> None:
        self._fast_path_enabled = False
        problem = env_info.declaration
        entry_count = self.runs * problem.contexts * (problem.arms + problem.context_size**2)
        if entry_count > _MEMORY_CHECK_THRESHOLD:
            byte_count = self.runs * self.measure_bytes_per_run(problem)
            check_memory_limit(f"{self!r} on {self.runs:,} runs", byte_count)
        self._act_count = self._update_count = 0
        self._counter_check = StepCounterCheck(problem) if env_info.assumes_context else None
        self._bind_state(self._create_agent_state(problem, self.runs, seed), env_info)

    def _bind_state(self, agent_state: AgentState, env_info: EnvInfo | None = None) -> None:
        """Make the kernels and the cached views use `agent_state`."""
        choose_kernel = Kernel(agent_state, choose_batch)
        self.learn_kernel = Kernel(agent_state, select_update_function(self.problem))
        self.agent_state, self.choose_kernel = agent_state, choose_kernel
        self._masked_kernel: Kernel | None = None  # compiled on first use
        self._env_info = env_info or self._env_info
        self._create_cached_views()

    def _copy_state_from(self, source: AgentState) -> AgentState:
        """Return a state for `self.problem` with the learned tables of `source` and new caches."""
        seed = RunSeed.from_seed(self._seed)
        agent_state = self._create_agent_state(self.problem, self.runs, seed)
        copy_tables(collect_tables(source).learned, collect_tables(agent_state).learned)
        return agent_state

    def _check_settings(self, rebuilt: AgentState) -> None:
        """Raise a ValueError unless a rebuilt state has the settings of the current one."""
        states = self.agent_state, rebuilt
        if len({format_settings(state.rule) for state in states}) > 1 or not have_equal_layout(
            *(collect_tables(state).learned for state in states)
        ):
            raise InvalidValueError(
                f"the arguments of {self!r} do not reproduce its rule; "
                "was an attribute changed after reset?"
            )

    def _require_state_in_rule(self, operation: str) -> EnvInfo:
        if not self.supports_compiled_rollout:
            raise InvalidValueError(
                f"{self!r} does not support {operation}, because it overrides act or update"
            )
        return self._require_env_info()

    def _get_python_tables(self) -> Tables:
        """Return the arrays outside the rule that `save` must store."""
        return {}

    def _restore_python_tables(self, tables: Tables) -> None:
        """Restore the result of `_get_python_tables`, after the rule and the step counters."""

    def _extend_prior(self, prior: tuple[float, float] | None) -> None:
        """Update the settings for one more arm, which has `prior`."""
        if prior is not None:
            raise InvalidValueError(f"{self!r} does not take a prior for an arm")

    def _create_cached_views(self) -> None:
        self._fast_probability_kernels: dict[bool, ProbabilityKernel | None] = {}  # by `masked`
        if self._env_info is not None and self._env_info.num_envs is None:
            problem, buffer = self.problem, self.agent_state.buffer
            self._fast_path_enabled = not (
                problem.continuous or problem.slate_size or problem.delayed or self._counter_check
            )
            self._fast_write_context = create_context_writer(self._env_info, buffer.context[0])
            self._fast_arms = problem.arms
            self._fast_choose, self._fast_learn = self.choose_kernel.run, self.learn_kernel.run
            self._fast_action, self._fast_reward = buffer.action.data, buffer.reward.data

    def _choose(self, observation: object, mask: Bools | None) -> Ints | Floats:
        self._write_contexts(observation)
        if self._counter_check:
            self._counter_check.add_observation(self.agent_state.buffer.context.item(0))
            if self._counter_check.is_done:
                self._counter_check = None
                self._create_cached_views()
        kernel = self.choose_kernel
        if mask is not None:
            self.agent_state.steps.mask[:] = mask
            kernel = self._masked_kernel or Kernel(self.agent_state, choose_batch_masked)
            self._masked_kernel = kernel
        if kernel.run(0, self.runs, self._act_count) < 0:
            raise InvalidValueError(f"{self!r} {self.invalid_action_message}")
        self._act_count += 1
        return self.agent_state.buffer.action.copy()

    def _compute_probabilities(self, observation: object, mask: Bools | None) -> Floats:
        if not self.supports_compiled_rollout and type(self).act is not CompiledAgent.act:
            require_matching_method(self, "get_action_probabilities", "act")
        self._write_contexts(observation)
        self.agent_state.steps.mask[:] = True if mask is None else mask
        masked, kernels = mask is not None, self._fast_probability_kernels
        if masked not in kernels:
            kernels[masked] = bind_probability_kernel(self.agent_state, masked)
        message = self.invalid_action_message
        return run_probability_kernel(self, kernels[masked], self._act_count, message)

    def _recommend(self, observation: object) -> Ints | None:
        if not isinstance(self.problem.action_space, Discrete):
            return None
        buffer = create_step_buffer(self.problem, self.runs)
        if self.problem.context_size:
            buffer.context[:] = validate_contexts(observation, self._require_env_info())
        if (recommend := bind_recommender(self.agent_state, buffer)) is None:
            return None
        if recommend.run(0, self.runs, TIE_BREAK_STEP) < 0:
            raise InvalidValueError(f"{self!r} recommended no valid arm; is a score NaN?")
        return buffer.action

    def _learn(self, observation: object, actions: Ints | Floats, rewards: Floats) -> None:
        self._write_contexts(observation)
        buffer = self.agent_state.buffer
        buffer.action[:] = actions
        (buffer.feedback if isinstance(buffer, SlateBuffer) else buffer.reward)[:] = rewards
        if self._act_count == 0 and self.problem.delayed:  # historical data is not delayed
            Kernel(self.agent_state, update_batch).run(0, self.runs, 0)
        else:
            self.learn_kernel.run(0, self.runs, self._update_count)
            self._update_count += 1

    def _check_off_policy_support(self) -> None:
        rule = self.agent_state.rule
        if find_state(rule, "GradientRule"):
            raise InvalidValueError(
                f"{self!r} learns only from its own actions, so it takes no propensity and no log"
            )
        if not all(map(get_class_name, iterate_states(rule))):
            super()._check_off_policy_support()

    def _learn_from_log(self, steps: LoggedSteps) -> None:
        self._require_state_in_rule("update_from_log")
        rule = self.agent_state.rule
        if steps.propensities is not None or find_state(rule, "GradientRule"):
            self._check_off_policy_support()
        replay_steps(self.agent_state, steps)

    def _write_contexts(self, observation: object) -> None:
        if self.problem.context_size:
            contexts = validate_contexts(observation, self._require_env_info())
            self.agent_state.buffer.context[:] = contexts


def _add_declared_arm(problem: Declaration, name: str | None) -> Declaration:
    names = problem.arm_names
    if names is not None or name is not None:
        names = names or tuple(map(str, range(problem.arms)))
        if not isinstance(name, str) or not name or name in names:
            raise InvalidValueError(f"name must be text that no other arm has, got {name!r}")
        names = (*names, name)
    return dataclasses.replace(problem, action_space=Discrete(problem.arms + 1), arm_names=names)
