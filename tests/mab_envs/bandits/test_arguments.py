"""Errors name the invalid argument, and CLI options can set every argument."""

import inspect
import shlex

import numpy as np
import pytest
from scipy import stats

from agents.cli.arguments import parse_keyword_options
from mab_envs import SlateProblem, make_problem
from mab_envs.bandits.catalogue import PROBLEMS
from mab_envs.registration import resolve_problem_class

FILES = {
    "arms.csv": "who,share,won,played\nx,0.2,1,4\ny,0.7,1,2\n",
    "rewards.csv": "0.5,0,9\n1,0.25,9\n",
    "votes.csv": "won,lost\nx,y\ny,x\n",
    "rates.csv": "name,rate\nx,0.2\ny,0.7\n",
    "pets.csv": "4,7,cat\n30,8,dog\n12,7,dog\n",
}
COMMON_OPTIONS = "--horizon 2 --delay 1 --batch 2 --observation last"
# Each case has an environment id, CLI options and the expected attributes of the problem.
CLI_CASES = [
    ("BestArm-v0", "--arms 2 --prior 2,3 --names x,y --cost 0.1", {"arms": 2, "cost": 0.1}),
    ("BestArm-v0", "--means -1,2 --noise 0.5", {"means": [-1, 2], "noise": 0.5}),
    ("Bandit-v0", "--arms 2 --prior 2,3 --names x,y", {"prior": (2, 3), "names": ("x", "y")}),
    ("Bandit-v0", "--means 0.2,0.7", {"means": [0.2, 0.7]}),
    ("Bandit-v0", "--table arms.csv --rate share", {"means": [0.2, 0.7]}),
    ("Bandit-v0", "--table arms.csv --successes won --trials played", {"means": [0.25, 0.5]}),
    ("GaussianBandit-v0", "--arms 2 --prior -1,3 --names x,y", {"prior": (-1, 3)}),
    ("GaussianBandit-v0", "--means -1,2 --noise 0.5", {"means": [-1, 2], "noise": 0.5}),
    ("CategoricalBandit-v0", "--counts '1,3;1,1' --values -4,4 --names x,y", {"means": [2, 0]}),
    ("CategoricalBandit-v0", "--table arms.csv --counts played,won", {"means": [0.2, 1 / 3]}),
    ("HeavyTailedBandit-v0", "--arms 2 --prior 0,2 --names x,y --rewards pareto", {"arms": 2}),
    ("HeavyTailedBandit-v0", "--means 0,1 --tail 1.5 --scale 2", {"tail": 1.5, "scale": 2}),
    (
        "DistributionBandit-v0",
        "--distributions 'gamma(2, 1, 3), expon(scale=0.5)' --names x,y",
        {"means": [7, 0.5]},
    ),
    ("DriftingBandit-v0", "--arms 2 --prior 2,3 --names x,y --drift 0.1", {"drift": 0.1}),
    ("DriftingBandit-v0", "--means -1,2 --rewards gaussian --noise 3", {"noise": 3}),
    ("SwitchingBandit-v0", "--arms 2 --prior 2,3 --names x,y --switch-rate 0.1", {"arms": 2}),
    (
        "SwitchingBandit-v0",
        "--means '-1,2;2,0' --change-points 1 --rewards gaussian --noise 3",
        {"phases": [[-1, 2], [2, 0]], "change_points": (1,)},
    ),
    ("AdversarialBandit-v0", "--arms 2 --gap 0.5 --names x,y", {"gap": 0.5}),
    (
        "AdversarialBandit-v0",
        "--table rewards.csv --header false --columns 1,2 --reward-range -1,1",
        {"table": [[0.5, 0], [1, 0.25]], "reward_range": (-1, 1)},
    ),
    *(
        (env_id, "--means '0,1;1,0;0,0' --split test", {"split": "test", "row_count": 3})
        for env_id in (f"{name}Bandit-v0" for name in ("", "Gaussian", "HeavyTailed", "Drifting"))
    ),
    ("DependentBandit-v0", "--difficulty hard", {"difficulty": "hard"}),
    ("InformativeBandit-v0", "--arms 5", {"arms": 5}),
    *(
        (env_id, f"--slate-size 2 {options}", expected)
        for env_id in ("CascadeBandit-v0", "CombinatorialBandit-v0")
        for options, expected in [
            ("--arms 2 --prior 2,3 --names x,y", {"prior": (2, 3), "slate_size": 2}),
            ("--means 0.2,0.7", {"means": [0.2, 0.7]}),
            ("--table rates.csv", {"means": [0.2, 0.7], "names": ("x", "y")}),
        ]
    ),
    ("DuelingBandit-v0", "--arms 2 --utilities 0,1 --names x,y", {"utilities": [0, 1]}),
    ("DuelingBandit-v0", "--preferences '0.5,1;0,0.5' --regret copeland", {"regret": "copeland"}),
    (
        "DuelingBandit-v0",
        "--table votes.csv --columns won,lost --estimator bradley-terry",
        {"names": ("x", "y"), "preferences": [[0.5, 0.5], [0.5, 0.5]]},
    ),
    ("LinearBandit-v0", "--arms 2 --features 3 --noise 0.1 --names x,y", {"features": 3}),
    ("LinearBandit-v0", "--weights '1,0;0,-1' --rewards logistic", {"weights": [[1, 0], [0, -1]]}),
    ("LinearBandit-v0", "--arm-features '1,0;0,1;1,1'", {"arms": 3, "features": 2}),
    ("WheelBandit-v0", "--delta 0.5 --noise 0.1 --names a,b,c,d,e", {"delta": 0.5, "noise": 0.1}),
    (
        "DatasetBandit-v0",
        "--table pets.csv --header false --label 3 --features 1,2 --categorical 2 "
        "--standardise false --replace false --split all",
        {"names": ("cat", "dog"), "standardise": False, "replace": False, "split": "all"},
    ),
    (
        "DatasetBandit-v0",
        "--contexts '0,1;1,0' --labels e,p --payoff '0,5,1;0,-15,1' --names skip,eat,ask",
        {"names": ("skip", "eat", "ask"), "label_names": ("e", "p")},
    ),
]


def parse_arguments(env_id, options):
    is_slate = issubclass(resolve_problem_class(env_id), SlateProblem)
    common_options = "--horizon 2 --observation last" if is_slate else COMMON_OPTIONS
    common_options = "--horizon 2" if env_id == "BestArm-v0" else common_options
    return parse_keyword_options(shlex.split(f"{options} {common_options}"))


@pytest.mark.parametrize(("env_id", "options", "expected"), CLI_CASES)
def test_cli_options_set_arguments(env_id, options, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    problem = make_problem(env_id, **parse_arguments(env_id, options))
    np.testing.assert_equal({name: getattr(problem, name) for name in expected}, expected)
    spec = problem.declaration
    assert spec.horizon == 2
    if env_id != "BestArm-v0":
        assert spec.observation == "last"
        assert (spec.delay, spec.batch) == ((0, 1) if spec.slate_size else (1, 2))


@pytest.mark.parametrize("env_id", PROBLEMS)
def test_cli_cases_cover_all_arguments(env_id):
    covered_names = {
        name
        for case_id, options, _ in CLI_CASES
        if case_id == env_id
        for name in parse_arguments(env_id, options)
    }
    # The cases use observation="last", so test_feedback_schedules.py covers random delays.
    names = set(inspect.signature(resolve_problem_class(env_id)).parameters)
    assert covered_names == names - {"delay_distribution"}


@pytest.mark.parametrize(
    ("env_id", "arguments", "message"),
    [
        ("Bandit-v0", {"means": [0.5, 1.5]}, r"means\[1\] must be in \[0, 1\]"),
        ("Bandit-v0", {"means": [0.5, np.nan]}, r"means\[1\] must be a finite number"),
        ("Bandit-v0", {"means": [0.5], "prior": (1, 1)}, "not both"),
        ("Bandit-v0", {"means": [0.5], "arms": 2}, "arms is 2, but there are 1 means"),
        ("Bandit-v0", {"names": ["x"]}, "must hold 10 names"),
        ("Bandit-v0", {"rate": "ctr"}, "columns of a table"),
        ("Bandit-v0", {"delay": -1}, "delay must be at least 0"),
        ("Bandit-v0", {"batch": 0.5}, "batch must be a whole number"),
        ("GaussianBandit-v0", {"noise": -1}, "noise must be at least 0"),
        ("CategoricalBandit-v0", {"counts": [[1, 2], [0, 0]]}, "counts of arm 1 are all 0"),
        ("CategoricalBandit-v0", {"counts": [[1, -2]]}, r"counts\[0\]\[1\] must be at least 0"),
        ("CategoricalBandit-v0", {"values": [1, 2]}, "values must hold 3 numbers"),
        ("HeavyTailedBandit-v0", {"tail": 1}, "rewards have no mean"),
        ("DistributionBandit-v0", {"distributions": "cauchy()"}, "one finite mean"),
        ("DistributionBandit-v0", {"distributions": "norm(0, -1)"}, "one finite mean"),
        ("DistributionBandit-v0", {"distributions": "nrom(0, 1)"}, "did you mean 'norm'"),
        ("DistributionBandit-v0", {"distributions": "norm(print(1))"}, "write distributions like"),
        ("DistributionBandit-v0", {"distributions": [stats.gamma]}, "a frozen distribution"),
        ("DriftingBandit-v0", {"noise": 1}, 'noise requires rewards="gaussian"'),
        ("SwitchingBandit-v0", {"change_points": [5, 5]}, "strictly increasing"),
        ("SwitchingBandit-v0", {"change_points": [1000]}, "must be at most 999"),
        ("SwitchingBandit-v0", {"change_points": [5], "switch_rate": 0.1}, "not both"),
        ("SwitchingBandit-v0", {"means": [[0, 1], [2, 0]]}, r"means\[1\]\[0\] must be in"),
        ("SwitchingBandit-v0", {"means": [[0], [1], [0]], "change_points": 4}, "need 2 change"),
        ("AdversarialBandit-v0", {"table": [[0, 1]], "horizon": 2}, "the table has 1 rows"),
        ("AdversarialBandit-v0", {"table": [[0, 2]], "reward_range": (0, 1)}, r"table\[0\]\[1\]"),
        ("AdversarialBandit-v0", {"horizon": 10**10}, "arms × horizon must be at most"),
        ("DependentBandit-v0", {"difficulty": "Hard"}, "did you mean 'hard'"),
        ("InformativeBandit-v0", {"arms": 1}, "arms must be at least 2"),
        ("LinearBandit-v0", {"weights": [[1, 0]], "features": 3}, "weights has 2 features"),
        ("LinearBandit-v0", {"arms": 10**6, "features": 10**4}, "GB of memory"),
        ("DatasetBandit-v0", {"contexts": [[0], [1]], "labels": [1]}, "one of labels for each"),
        ("DatasetBandit-v0", {"contexts": [[0], [1]], "labels": [1, None]}, "needs a label"),
        ("DatasetBandit-v0", {"contexts": [[np.inf]], "labels": [1]}, "is not a number"),
        ("DatasetBandit-v0", {"replace": False}, "horizon must be at most 10 rows"),
        ("DatasetBandit-v0", {"replace": "no"}, "replace must be true or false"),
        ("DatasetBandit-v0", {"payoff": {"0": {"a": 1}}}, "payoff lacks the label '1'"),
    ],
)
def test_invalid_argument_is_named(env_id, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_problem(env_id, **arguments)
