"""What each training setting adds, by cross-validation over patients. Needs no Ray.

    raycxr ingest nih-128 --out STORE --set sizes=96,128
    python benchmarks/levers.py STORE ["KEY=VALUE KEY=VALUE" ...]

Each further argument is one variant of levers.yaml, and is compared with the fullest earlier one
that it extends. The patients that a run would test on are set aside first. Every fold trains for
all its epochs and keeps the last, so the held-out images choose nothing. Where the store has boxes
and the head scores cells, it also says how often a true positive's heat map points at the finding.
"""

import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import HERE, arguments
from sklearn.model_selection import GroupKFold

from raycxr.data.feeds import MemoryFeed
from raycxr.data.store import Store
from raycxr.data.tasks import targets, task_outputs
from raycxr.inference.calibration import fit_operating_point
from raycxr.inference.heat_maps import blend, peak
from raycxr.metrics import auc, mean_auc
from raycxr.models.devices import best_device
from raycxr.models.pretrained import first_weights, to_safetensors, with_definition
from raycxr.recipes.files import load_recipe
from raycxr.recipes.recipe import Recipe
from raycxr.sources.boxes import EDGES, FINDING
from raycxr.sources.columns import IMAGE, NO_FINDING, PATIENT, PNEUMOTHORAX, TEST, findings_in
from raycxr.storage import Location, fingerprint
from raycxr.training.boxes import Boxes
from raycxr.training.job import Examples, TrainingJob
from raycxr.training.loop import Training
from raycxr.workflows.stages.split import draw_cohort

RESAMPLES = 300
NEAR = 32 / 1024  # how far outside a box a peak may lie
STANDARDISED = "model.standardise=true"
CELLS = f"{STANDARDISED} model.dropped_stages=1 model.finetune_stages=2 model.pooling=log-sum-exp"
GROWN = (
    "sizes=96,128 training.epochs=8 training.growing_epochs=3 training.learning_rate=0.0005 "
    "training.head_rate_scale=1 training.average_weights=1 training.augmentation.rotation=8 "
    "training.augmentation.rescale=0.15 training.augmentation.contrast=0.25"
)
VARIANTS = [
    "",
    STANDARDISED,
    CELLS,
    f"{CELLS} model.mirror=true",
    f"{CELLS} training.average_weights=1",
    f"{CELLS} {GROWN}",
    f"{CELLS} split.validation=0.2",
]


def held_out(
    recipe: Recipe,
    rows: pd.DataFrame,
    boxes: pd.DataFrame,
    pixels: dict[int, Path],
    train: np.ndarray,
    test: np.ndarray,
) -> pd.DataFrame:
    """Train the members on some rows. Return their mean probabilities and peaks for the others."""
    torch.set_num_threads(1)
    patients = np.random.default_rng(0).permutation(rows[PATIENT].iloc[train].unique())
    aside = patients[: int(recipe.split.validation * len(patients))]
    train = train[~rows[PATIENT].iloc[train].isin(aside)]
    outputs = task_outputs(recipe.task, rows)

    def examples(images: np.ndarray, part: np.ndarray) -> Examples:
        labels = targets(rows.iloc[part], outputs).to_numpy()
        nothing = np.zeros((len(part), 3), np.float32)
        own_boxes = Boxes.of(boxes, rows[IMAGE].iloc[part], outputs)
        return Examples(labels, nothing, partial(MemoryFeed, images[part]), own_boxes)

    settings = recipe.training.model_copy(update={"patience": 10_000})
    members, smaller = [], None
    for size, file in pixels.items():
        images, first = np.load(file, mmap_mode="r"), first_weights(recipe.model, size)
        sets = examples(images, train), examples(images, train[:8])
        job = TrainingJob(
            with_definition(recipe.model),
            settings,
            size,
            *sets,
            first and partial(bytes, first.safetensors),
        )
        if smaller and settings.growing_epochs:
            job = job.grown_from(partial(to_safetensors, smaller.state_dict()))
        training = Training(job, best_device())
        next(epoch for epoch in training.epochs() if epoch.is_last)
        smaller = training.learner.validated_network.eval()
        with torch.no_grad():
            batches = torch.from_numpy(images[test]).to(training.device).split(8)
            members.append(torch.cat([smaller(it, None, is_pooled=False) for it in batches]).cpu())
    probabilities = torch.stack([smaller.head.pooled(it).sigmoid() for it in members]).mean(dim=0)
    scored = pd.DataFrame(probabilities, test, outputs)
    for output, name in enumerate(outputs if recipe.model.scores_cells else ()):
        cells = [
            it[..., output].softmax(dim=1).unflatten(1, (math.isqrt(it.shape[1]), -1))
            for it in members
        ]
        peaks = [peak(blend(it.numpy() for it in maps)) for maps in zip(*cells, strict=True)]
        scored[[f"{name} x", f"{name} y"]] = peaks
    return scored


def pointing(rows: pd.DataFrame, boxes: pd.DataFrame, scored: pd.DataFrame) -> str:
    """Count the true positives whose peak lies in or near one of their boxes."""
    counts = []
    for name, own in boxes[boxes[IMAGE].isin(rows[IMAGE])].groupby(FINDING):
        if f"{name} x" in scored:
            point = fit_operating_point(
                targets(rows, [name])[name].to_numpy(), scored[name].to_numpy()
            )
            found = scored.iloc[pd.Index(rows[IMAGE]).get_indexer(own[IMAGE])]
            peaks, edges = found[[f"{name} x", f"{name} y"]].to_numpy(), own[EDGES].to_numpy()
            is_near = ((edges[:, :2] - NEAR <= peaks) & (peaks <= edges[:, 2:] + NEAR)).all(axis=1)
            is_called = point.calibrate(found[name].to_numpy()) >= point.threshold
            hits = pd.Series(is_near, found.index)[is_called].groupby(level=0).any()
            counts.append(f"{name} {hits.sum()} of {len(hits)}")
    return ", ".join(counts)


def figures(rows: pd.DataFrame, probabilities: pd.DataFrame) -> pd.Series:
    found = {}
    if PNEUMOTHORAX in probabilities:
        for negatives in ("all", "normal"):
            labels = targets(rows, [PNEUMOTHORAX], negatives)[PNEUMOTHORAX]
            found[f"pneumothorax/{negatives}"] = auc(labels, probabilities[PNEUMOTHORAX])
    if NO_FINDING in probabilities:
        found["any finding"] = auc(
            targets(rows, [NO_FINDING])[NO_FINDING], probabilities[NO_FINDING]
        )
    findings = findings_in(rows)
    if set(findings) <= set(probabilities):
        found["mean"] = mean_auc(targets(rows, findings), probabilities[findings])
    return pd.Series(found)


def paired(rows: pd.DataFrame, first: pd.DataFrame, second: pd.DataFrame) -> str:
    """Give the second's figures, and its lead with a 95% interval from a bootstrap of patients."""
    rng, patients = np.random.default_rng(0), list(rows.groupby(PATIENT).indices.values())
    draws = []
    for _ in range(RESAMPLES):
        drawn = np.concatenate(
            [patients[it] for it in rng.integers(len(patients), size=len(patients))]
        )
        part = rows.iloc[drawn]
        draws.append(figures(part, second.iloc[drawn]) - figures(part, first.iloc[drawn]))
    low, high = (pd.DataFrame(draws).quantile(it) for it in (0.025, 0.975))
    own, lead = figures(rows, second), figures(rows, second) - figures(rows, first)
    return "  ".join(
        f"{name} {own[name]:.3f} {lead[name]:+.3f} ({low[name]:+.3f} to {high[name]:+.3f})"
        for name in own.index
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("store")
    parser.add_argument("variants", nargs="*", default=VARIANTS)
    parser.add_argument("--recipe", default=HERE / "levers.yaml")
    parser.add_argument("--cache", type=Path, default=HERE / "results" / "levers")
    parser.add_argument("--at-once", type=int, default=2, help="folds, each on one core")
    parser.add_argument("--folds", type=int, default=2)
    options = parser.parse_args()
    store = Store(Location.of(options.store))
    splits = draw_cohort(store, Recipe(), []).splits
    positions = np.flatnonzero(splits.notna() & (splits != TEST))
    rows = store.index.iloc[positions].reset_index(drop=True)
    boxes = store.boxes()
    options.cache /= store.manifest.fingerprint
    options.cache.mkdir(parents=True, exist_ok=True)

    def pixels(size: int) -> Path:
        file = options.cache / f"pixels-{size}.npy"
        if not file.exists():
            np.save(file, store.pixels(size, None).read(positions))
        return file

    dealer = GroupKFold(options.folds, shuffle=True, random_state=0)
    parts = list(zip(*dealer.split(rows, groups=rows[PATIENT]), strict=True))
    pool = ProcessPoolExecutor(options.at_once, multiprocessing.get_context("spawn"))
    scored: dict[frozenset[str], pd.DataFrame] = {}
    for variant in options.variants:
        recipe, own = load_recipe(options.recipe, variant.split()), frozenset(variant.split())
        file = options.cache / f"{options.folds}-{cache_key(recipe)}.parquet"
        if not file.exists():
            work = partial(
                held_out, recipe, rows, boxes, {size: pixels(size) for size in recipe.sizes}
            )
            pd.concat(pool.map(work, *parts)).sort_index().to_parquet(file)
        scored[own] = pd.read_parquet(file)
        parent = max((it for it in scored if it < own), key=len, default=own)
        print(" ".join(sorted(own - parent or own)) or "as it is")
        print(f"  {paired(rows, scored[parent], scored[own])}", flush=True)
        if pointed := pointing(rows, boxes, scored[own]):
            print(f"  peaks on the finding: {pointed}", flush=True)


def cache_key(recipe: Recipe) -> str:
    deciding = {"task", "sizes", "split", "model", "training"}
    return fingerprint(recipe.model_dump(mode="json", include=deciding, exclude_defaults=True))


if __name__ == "__main__":
    main()
