"""Group comparisons, recovery, the predictive check, goodness of fit and thresholds."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

from agents import (
    QLearning,
    WinStayLoseShift,
    check_predictions,
    collect_log,
    compare_fits,
    fit,
    recover_models,
    recover_parameters,
    simulate_trials,
)
from mab_envs import Rule, load_model

MODEL = load_model("shifted-categories", noise=3, prior=[0.6, 0.4])
TRIALS = simulate_trials(MODEL, Rule(lapse=0.1), 2000)


@pytest.fixture(scope="module")
def fits():
    agent = QLearning(learning_rate=0.3, inverse_temperature=6, initial=0.5)
    log = collect_log("Bandit-v0", agent, env_kwargs={"means": [0.3, 0.7], "horizon": 200}, runs=8)
    options = {"response": "action", "by": "run", "level": None, "workers": 1}
    return {"q": fit(log, agent, **options), "wsls": fit(log, WinStayLoseShift(), **options)}


def test_standard_error_is_over_subjects(fits):
    table = compare_fits(fits, None, criterion="bic", group=True)
    gaps = fits["wsls"].summary()["bic"] - fits["q"].summary()["bic"]
    assert table.index.tolist() == ["q", "wsls"]
    assert table.loc["wsls", ["bic_gap", "bic_gap_se"]].tolist() == approx(
        [gaps.sum(), 8 * gaps.sem()]
    )
    assert table["protected_exceedance"]["q"] > 0.9
    assert table["protected_exceedance"]["q"] < table["exceedance"]["q"]
    totals = compare_fits(fits, 2, each_person=True)["held_out"].unstack()
    expected = 8 * (totals["wsls"] - totals["q"]).sem()
    assert compare_fits(fits, 2)["held_out_gap_se"].max() == approx(expected)


@pytest.mark.parametrize(
    ("options", "keyword"),
    [({"criterion": "bic"}, "folds=None"), ({"group": True, "each_person": True}, "each_person")],
)
def test_conflicting_comparison_options_are_refused(fits, options, keyword):
    with pytest.raises(ValueError, match=keyword):
        compare_fits(fits, **options)


def test_parameters_are_recovered(fits, tmp_path):
    values = {"learning_rate": (0.1, 0.9), "inverse_temperature": stats.uniform(3, 3)}
    recovery = recover_parameters(fits["q"], values, simulations=24)
    assert recovery.summary().loc["learning_rate", "correlation"] > 0.7
    assert recovery.table.query("parameter == 'inverse_temperature'")["true"].between(3, 6).all()
    assert len(recovery.plot(tmp_path / "recovery.png").axes) == 2


@pytest.mark.parametrize(
    ("values", "keyword"),
    [({"learning_rat": 0.5}, "learning_rate"), ({"learning_rate": (0, 2)}, "within")],
)
def test_invalid_true_values_are_refused(fits, values, keyword):
    with pytest.raises(ValueError, match=keyword):
        recover_parameters(fits["q"], values)


def test_models_are_recovered_and_duplicates_tie(fits):
    recovery = recover_models(fits | {"copy": fits["q"]}, simulations=8)
    assert recovery.confusion.loc["wsls", "wsls"] > 0.7
    assert recovery.confusion.loc["q", "q"] == recovery.confusion.loc["q", "copy"] > 0.35
    assert recovery.inversion.sum().tolist() == approx([1, 1, 1])
    assert len(recovery.plot().axes) == 2


def test_predictive_check_rejects_only_the_wrong_learner(fits):
    correct, wrong = (check_predictions(result, simulations=40) for result in fits.values())
    for check, is_rejected in ((correct, False), (wrong, True)):
        bins, outside = check.summary().loc["p(response = 1)", ["bins", "outside"]]
        assert (stats.binom.sf(outside - 1, bins, 0.05) < 0.01) == is_rejected
    assert len(correct.plot().axes) == 3


def test_predictive_check_matches_the_psychometric_function():
    table = check_predictions(fit(TRIALS, MODEL, Rule(lapse=0.1), free=[])).table
    probabilities = MODEL.psychometric(TRIALS["stimulus"], Rule(lapse=0.1))[:, 1]
    expected = (
        pd.Series(probabilities).groupby(pd.qcut(TRIALS["stimulus"], 11), observed=True).mean()
    )
    assert table["predicted"].tolist() == approx(
        expected.tolist(), abs=4 * 0.5 / (180 * 100) ** 0.5
    )


def test_lack_of_fit_gets_a_note():
    assert fit(TRIALS, MODEL, level=None).warnings == []
    flipped = TRIALS.assign(response=TRIALS["response"].mask(TRIALS["stimulus"] > 10, "1"))
    assert "deviance" in fit(flipped, MODEL, level=None).warnings[0]


def test_lack_of_fit_of_estimates_gets_a_note():
    trials = simulate_trials("bimodal-estimation")
    assert "poor fit" in fit(trials, "gaussian-estimation", level=None).warnings[0]
    trials = simulate_trials("gaussian-estimation")
    assert fit(trials, "gaussian-estimation", level=None).warnings == []


@pytest.mark.slow
def test_real_lack_of_fit_gets_a_note(shared_data):
    options = {"stimulus": "Orientation", "vary": {"noise": "Difficulty"}, "level": None}
    path, where = shared_data / "adler2018_expt1.csv", {"Task": "B", "Subj_idx": 7}
    assert "poor fit" in fit(path, "nested-categories", where=where, **options).warnings[0]


def test_thresholds_match_the_closed_form():
    result = fit(TRIALS, "shifted-categories")
    noise, prior, _ = result.parameters().itertuples()
    (row,) = result.thresholds().itertuples()
    assert row.pse == approx((25 + noise.estimate**2) / 8 * special.logit(prior.estimate))
    expected = stats.norm.ppf(0.75) * np.array([noise.estimate, noise.low, noise.high])
    assert [row.threshold, row.threshold_low, row.threshold_high] == approx(expected, rel=0.003)
    assert row.pse_low < row.pse < row.pse_high


def test_nested_categories_have_two_points_of_subjective_equality():
    model = load_model("nested-categories", noise=1)
    table = fit(simulate_trials(model), model, free=[]).thresholds()
    assert table["pse"].tolist() == approx(model.criteria())
    with pytest.raises(ValueError, match="categorization"):
        fit(simulate_trials("golden-apple"), "golden-apple", free=[]).thresholds()
