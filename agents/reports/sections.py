"""The content of a report: the text, tables and charts of each section."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from agents.common.files import create_file_names
from agents.common.manifest import get_manifest_path
from agents.common.provenance import convert_to_json
from agents.evaluation.result import Result
from agents.evaluation.result_data import get_reference_name
from agents.reports.cells import Table
from agents.reports.charts import Chart, create_run_charts, create_sweep_charts
from agents.reports.identification import create_identification_table
from agents.reports.statistics import (
    compute_paired_differences,
    find_ties_with_best,
    has_distinguishable_arms,
)
from agents.reports.study_charts import create_overview_chart, create_scaling_chart
from agents.reports.tables import (
    create_difference_table,
    create_overview_table,
    create_ranking_table,
    create_scaling_table,
    create_score_table,
    create_suboptimal_pull_table,
    create_wrong_winner_table,
    generate_detail_tables,
)
from agents.studies.result import ProblemResult, StudyResult
from agents.studies.storage import load_study

_OVERVIEW_NAME = "overview"
# The overview has a column for each agent, so it is omitted if its rows would be mostly empty.
_MAX_OVERVIEW_COLUMNS_PER_VALUE = 1.5
_MAX_ARGUMENTS_LENGTH = 200  # characters


class Section(NamedTuple):
    """One problem, or a summary of all. Its first chart precedes its tables.

    `name` is that of its HTML anchor and export directory.
    """

    name: str
    title: str
    paragraphs: list[str]
    tables: list[Table]
    charts: list[Chart]
    collapsed_tables: list[Table]
    result: Result | None


def load_as_study(directory: Path) -> StudyResult:
    """Load the study in `directory`, or its saved result as a study of one problem."""
    if get_manifest_path(directory, "study").exists():
        return load_study(directory)
    if not get_manifest_path(directory, "result").exists():
        raise FileNotFoundError(f"{directory} holds no results: no study.json or result.json")
    result = Result.load(directory)
    setup = result.setup
    config = {"env": setup.env, "params": convert_to_json(setup.env_kwargs), "agents": setup.agents}
    title = directory.resolve().name
    return StudyResult(title, {setup.env: ProblemResult(result)}, config, result.versions)


def create_sections(study: StudyResult) -> Iterator[Section]:
    """Yield the sections one at a time, since their figures take much memory."""
    study_sections = _create_score_section, _create_overview_section, _create_scaling_section
    reserved_names = [_OVERVIEW_NAME]
    for create_section in study_sections:
        if section := create_section(study):
            reserved_names.append(section.name)
            yield section
    names = create_file_names(study.problems, reserved_names=reserved_names)
    for label, problem in study.problems.items():
        result, pairs = problem.result, compute_paired_differences(problem.result)
        tables = [create_ranking_table(result, pairs)]
        collapsed_tables = list(generate_detail_tables(problem))
        destination = tables if has_distinguishable_arms(result) else collapsed_tables
        if "error_rate" in result.metrics:
            destination.append(create_wrong_winner_table(result))
        elif result.setup.arm_names and "regret" in result.metrics:
            destination.append(create_suboptimal_pull_table(result))
        if pairs:
            tables.append(create_difference_table(pairs, result.metrics[0]))
        paragraphs = list(_describe_result(result, find_ties_with_best(result, pairs)))
        charts = [*create_run_charts(problem), *create_sweep_charts(problem)]
        if problem.identification:
            tables.append(create_identification_table(problem.identification))
            caption, figure = (
                "The distribution of the stopping time.",
                problem.identification.plot(shares=False),
            )
            charts.append(Chart("stopping", "Best-arm identification", caption, figure))
        yield Section(names[label], label, paragraphs, tables, charts, collapsed_tables, result)


def _create_score_section(study: StudyResult) -> Section | None:
    if not (scores := study.compute_scores()):
        return None
    caption = "Each candidate's score, with a 95% interval. An arrowhead marks one off the scale."
    chart = Chart("scores", "Scores on every problem", caption, study.plot_scores())
    table = create_score_table(scores, study.config["baseline"])
    return Section("scores", "Scores", [], [table], [chart], [], None)


def _create_overview_section(study: StudyResult) -> Section | None:
    label_sets = [set(study[label].labels) for label in study.problems]
    if len(label_sets) < 2:
        return None
    if len(set.union(*label_sets)) > _MAX_OVERVIEW_COLUMNS_PER_VALUE * min(map(len, label_sets)):
        return None
    tables = [create_overview_table(study, field) for field in ("regret", "reward")]
    tables, chart = [table for table in tables if table.rows], create_overview_chart(study)
    return Section(_OVERVIEW_NAME, "Overview", [], tables, [chart] if chart else [], [], None)


def _create_scaling_section(study: StudyResult) -> Section | None:
    all_series = study.find_scaling_series()
    if not (table := create_scaling_table(all_series)).rows:
        return None
    charts = [
        create_scaling_chart(f"scaling-{number}" if number > 1 else "scaling", series)
        for number, series in enumerate(all_series, 1)
    ]
    return Section("scaling", "Scaling", [], [table], charts, [], None)


def _describe_result(result: Result, ties: list[str]) -> Iterator[str]:
    """Yield the setup, the best agent, which does not significantly beat `ties`, and baselines."""
    arguments = json.dumps(convert_to_json(result.setup.env_kwargs), ensure_ascii=False)[1:-1]
    if len(arguments) > _MAX_ARGUMENTS_LENGTH:
        arguments = arguments[: _MAX_ARGUMENTS_LENGTH - 1] + "…"
    seed, best_label = result.setup.seed, result.ranking()[0]
    offset = f" from run {seed.first_run:,}" if seed.first_run else ""
    yield f"{result.title}, seed {seed.seed}{offset}. {arguments}"
    yield from result.format_env_notes()
    if ties:
        others = f"“{ties[0]}”" if len(ties) == 1 else f"{len(ties)} other agents"
        yield f"“{best_label}” ranks first, but is not significantly different from {others}."
    elif len(result.labels) > 1:
        advantage = "lower regret" if "regret" in result.metrics else "higher reward"
        yield f"“{best_label}” has significantly {advantage} than every other agent."
    for key, curve in result.references.items():
        if math.isfinite(curve[-1]):
            yield f"{get_reference_name(key)}: a cumulative regret of {curve[-1]:.4g}."
