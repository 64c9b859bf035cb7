"""Runs side by side, with paired differences where they were scored on the same cases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from raycxr.errors import InputError
from raycxr.evaluation.bootstrap import Bootstrap, mean_of
from raycxr.evaluation.inputs import Json, ReportSettings
from raycxr.evaluation.measures import averaged, labelled
from raycxr.evaluation.pages import render
from raycxr.evaluation.pairing import in_common
from raycxr.evaluation.predictions import spreadsheet_csv
from raycxr.evaluation.report import SCORED, Report, probability_column
from raycxr.evaluation.seeds import seed_groups
from raycxr.evaluation.tables import as_frame
from raycxr.evaluation.text import decimal, signed, table, today, with_interval
from raycxr.sources.columns import PATIENT, label_column
from raycxr.sources.layouts import joined_name
from raycxr.sources.vocabulary import finding_key
from raycxr.storage import Location

PAGE, DIFFERENCES = "comparison.html", "differences.csv"
# Of the images that either report calls positive. With more, equal names are a coincidence.
_MOST_DISPUTED_SHARE = 0.1


@dataclass(frozen=True)
class Comparison:
    reports: dict[str, Report]
    # Each has run, reference, difference (run minus reference), difference_ci, mean_over, findings,
    # and the counts images (in common), only_in_run, only_in_reference and other_labels.
    pairs: list[Json]
    unpaired: dict[str, str]  # why a run has no difference from the first
    seeds: list[Json]  # see `seed_groups`
    page: Location | None = None

    def summary(self) -> str:
        runs = self._metrics()
        parts = [table(_side_by_side(runs)), *map(_paired, self.pairs)]
        parts += map(_over_seeds, self.seeds)
        first = next(iter(runs))
        parts += [f"{run} is not paired with {first}: {why}." for run, why in self.unpaired.items()]
        parts += [*self._warnings(), *([f"Page: {self.page}"] if self.page else [])]
        return "\n\n".join(parts)

    def write(self, out: Location) -> Comparison:
        """Write the page, and the paired differences as CSV."""
        runs = self._metrics()
        about = {
            "title": "Comparison",
            "date": today(),
            "data": list(dict.fromkeys(it for run in runs.values() for it in run.get("data", []))),
            "layout": joined_name([run["layout"] for run in runs.values()]),
            "warnings": self._warnings(),
        }
        page = render(
            PAGE,
            m=about,
            runs=runs,
            findings=_findings(runs),
            pairs=self.pairs,
            unpaired=self.unpaired,
            seeds=self.seeds,
            seed_rows=_seed_rows,
            in_common=_counts,
            verdict=_verdict,
            with_images=False,
        )
        rows = [
            {"run": pair["run"], "reference": pair["reference"], "finding": name, **figures}
            for pair in self.pairs
            for name, figures in pair["findings"].items()
        ]
        (out / PAGE).write_text(page)
        (out / DIFFERENCES).write_text(spreadsheet_csv(as_frame(rows)))
        return replace(self, page=out / PAGE)

    def _metrics(self) -> dict[str, Json]:
        return {name: report.metrics for name, report in self.reports.items()}

    def _warnings(self) -> list[str]:
        runs = self._metrics().items()
        return [f"{name}: {text}" for name, run in runs for text in run["warnings"]]


def compare(runs: Sequence[Location], settings: ReportSettings) -> Comparison:
    """Pair each run with the first earlier one that has test images and a task in common."""
    folders = {str(run): run for run in runs}
    if not folders:
        raise InputError("There is nothing to compare; name the folders of finished runs.")
    folders = dict(zip(_short_names(list(folders)), folders.values(), strict=True))
    reports = {name: Report.load(folder) for name, folder in folders.items()}
    cases = {name: _cases(folder) for name, folder in folders.items()}

    names, pairs = list(reports), []
    unpaired: dict[str, str] = {}
    for position, run in enumerate(names):
        for reference in names[:position]:
            ours, theirs = in_common(cases[run], cases[reference])
            outputs = _same_tasks(reports[run].metrics, reports[reference].metrics)
            if differences := len(ours) and _differences(ours, theirs, outputs, settings):
                counts = {
                    "images": len(ours),
                    "only_in_run": len(cases[run]) - len(ours),
                    "only_in_reference": len(cases[reference]) - len(ours),
                }
                pairs.append({"run": run, "reference": reference, **counts, **differences})
                break
            why = "their tasks or labels differ" if len(ours) else "their test images differ"
            unpaired.setdefault(run, why)
    metrics = {name: report.metrics for name, report in reports.items()}
    return Comparison(reports, pairs, unpaired, seed_groups(metrics, cases))


def _short_names(paths: list[str]) -> list[str]:
    """Return the shortest ends of the paths that tell them apart."""
    depths = range(1, max(path.count("/") for path in paths) + 2)
    ends = (["/".join(path.split("/")[-depth:]) for path in paths] for depth in depths)
    return next(names for names in ends if len(set(names)) == len(paths))


def _cases(run: Location) -> pd.DataFrame:
    if not (run / SCORED).exists():
        raise InputError(f"{run} has lost its {SCORED}; copy the whole folder, or score it again.")
    return (run / SCORED).read_frame("repeat the command that wrote it")


def _same_tasks(run: Json, reference: Json) -> dict[str, str]:
    """Map the run's outputs to the reference's, which may spell a finding in another way."""
    if run["negatives"] != reference["negatives"]:
        return {}
    theirs = {finding_key(name): name for name in reference["findings"]}
    return {name: theirs[key] for name in run["findings"] if (key := finding_key(name)) in theirs}


def _differences(
    run: pd.DataFrame, reference: pd.DataFrame, outputs: dict[str, str], settings: ReportSettings
) -> Json | None:
    """Pair each finding on the images that have the same label in both."""
    bootstrap, leads, findings = Bootstrap(run[PATIENT], settings), {}, {}
    is_relabelled = pd.Series(False, run.index)
    for name, their_name in outputs.items():
        ours, theirs = run[label_column(name)], reference[label_column(their_name)]
        labels, is_disputed = ours.where(ours == theirs), ours + theirs == 1
        most_disputed = max(1, _MOST_DISPUTED_SHARE * (ours + theirs >= 1).sum())
        if labels.nunique() < 2 or is_disputed.sum() > most_disputed:
            continue
        lead = bootstrap.auc(labels, run[probability_column(name)])
        leads[name] = lead - bootstrap.auc(labels, reference[probability_column(their_name)])
        findings[name] = leads[name].named("difference") | {"images": int(labels.count())}
        is_relabelled |= is_disputed
    if not leads:
        return None
    in_mean = averaged(leads)
    return {
        **mean_of([leads[name] for name in in_mean]).named("difference"),
        "mean_over": in_mean,
        "other_labels": int(is_relabelled.sum()),
        "findings": findings,
    }


def _findings(runs: dict[str, Json]) -> list[str]:
    return list(dict.fromkeys(name for run in runs.values() for name in labelled(run["findings"])))


def _counts(pair: Json) -> str:
    text = f"Paired on the {pair['images']:,} images in common."
    for side in ("run", "reference"):
        if count := pair[f"only_in_{side}"]:
            text += f" Only in {pair[side]}: {count:,}."
    if count := pair["other_labels"]:
        text += f" Left out of a finding, because their labels disagree: {count:,}."
    return text


def _side_by_side(runs: dict[str, Json]) -> list[list[str]]:
    metrics, findings = runs.values(), _findings(runs)
    rows = [
        ["", *runs],
        ["Recipe", *(run["recipe"].get("name", "-") for run in metrics)],
        ["Images", *(f"{run['images']:,}" for run in metrics)],
        ["Negatives", *(run["negatives"] for run in metrics)],
        ["Validation AUC", *(decimal(run["validation_auc"].get("ensemble")) for run in metrics)],
        ["No-pixel AUC", *(decimal(run["baseline"]["mean_auc"]) for run in metrics)],
    ]
    if len(findings) > 1:
        rows.append(["Findings in mean", *(str(len(run["mean_over"])) for run in metrics)])
        rows.append(["Mean AUC", *(with_interval(run, "mean_auc") for run in metrics)])
    for name in findings:
        found = (run["findings"].get(name) for run in metrics)
        rows.append([name, *(with_interval(each, "auc") if each else "-" for each in found)])
    return rows


def _paired(pair: Json) -> str:
    differences = list(pair["findings"].items())
    if len(pair["mean_over"]) > 1:
        differences.insert(0, (f"Mean of {len(pair['mean_over'])}", pair))
    rows = [
        [name, with_interval(figures, "difference", signed), _verdict(figures["difference_ci"])]
        for name, figures in differences
    ]
    title = f"AUC of {pair['run']} minus {pair['reference']}, paired (95% interval)"
    return f"{title}\n{table(rows)}\n{_counts(pair)}"


def _seed_rows(group: Json) -> list[list[str]]:
    spreads = {**group["findings"], **({"Mean": group["mean"]} if group["mean"] else {})}
    keys = ("mean", "standard_deviation", "lowest", "highest")
    rows = [[name, *(decimal(it[key]) for key in keys)] for name, it in spreads.items()]
    return [["Finding", "Mean", "Standard deviation", "Lowest", "Highest"], *rows]


def _over_seeds(group: Json) -> str:
    title = f"AUC over the {len(group['runs'])} seeds of {', '.join(group['runs'])}"
    return f"{title}\n{table(_seed_rows(group))}"


def _verdict(interval: list[float] | None) -> str:
    if interval is None:
        return "too few cases"
    return "better" if interval[0] > 0 else "worse" if interval[1] < 0 else "no clear difference"
