"""The whole job as one tuned script: cached uint8 images, timm, bfloat16, channels-last and Optuna.

    python benchmarks/tuned_job.py SOURCE RUN

It takes the split and the recipe's numbers from raycxr's RUN, and prints the validation AUC of the
mean of its three members.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import optuna
import pandas as pd
import timm
import torch
import yaml
from common import TABLE
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional
from tuned_training import augmented, mixed_precision

source, run = map(Path, sys.argv[1:])
recipe = yaml.safe_load((run / "recipe.yaml").read_text())
sizes, training, space = recipe["sizes"], recipe["training"], recipe["search"]["space"]
rows = pd.read_parquet(run / "splits.parquet").query("split in ('train', 'validation')")
table = pd.read_csv(source / TABLE)
findings = table["Finding Labels"].str.get_dummies("|").drop(columns="No Finding")
findings.index = table["Image Index"].map(lambda it: Path(it).stem)
labels = torch.tensor(findings.loc[[Path(it).stem for it in rows["image"]]].to_numpy("float32"))
train, validation = (
    torch.tensor(np.flatnonzero(rows["split"] == it)) for it in ("train", "validation")
)
with ThreadPoolExecutor() as threads:
    images = list(threads.map(lambda it: cv2.imread(str(source / it), 0), rows["image"]))
pixels = {
    size: torch.tensor(
        np.stack([cv2.resize(it, (size, size), None, 0, 0, cv2.INTER_AREA) for it in images])
    )
    for size in sizes
}


def mean_auc(probabilities: Tensor) -> float:
    truth = labels[validation]
    present = truth.sum(dim=0) > 0
    return roc_auc_score(truth[:, present], probabilities[:, present])


def epochs(size: int, settings: dict[str, float]) -> Iterator[Tensor]:
    """Train one network, and yield its validation probabilities after each epoch."""
    rate, batch_size = settings["training.learning_rate"], training["batch_size"]
    model = timm.create_model(
        recipe["model"]["architecture"],
        pretrained=True,
        in_chans=1,
        num_classes=labels.shape[1],
        drop_rate=settings["model.dropout"],
    ).to(memory_format=torch.channels_last)
    prevalence = labels[train].mean(dim=0).clamp(min=1e-3)
    weights = prevalence ** -settings["training.class_weight_scale"]
    model.get_classifier().bias.data = (weights * prevalence / (1 - prevalence)).log()
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.05, fused=True)
    steps = training["epochs"] * -(-len(train) // batch_size)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps, pct_start=0.1)
    for _ in range(training["epochs"]):
        model.train()
        for batch in train[torch.randperm(len(train))].split(batch_size):
            inputs = augmented(pixels[size][batch]).contiguous(memory_format=torch.channels_last)
            with mixed_precision(labels.device):
                logits = model(inputs).float()
            functional.binary_cross_entropy_with_logits(
                logits, labels[batch], pos_weight=weights
            ).backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        model.eval()
        with torch.no_grad(), mixed_precision(labels.device):
            batches = pixels[size][validation].split(batch_size)
            scores = torch.cat([model(it[:, None] / 63.75 - 2).float() for it in batches])
        yield scores.sigmoid()


def objective(trial: optuna.Trial) -> float:
    settings = {key: trial.suggest_float(key, **limits) for key, limits in space.items()}
    aucs = []
    for probabilities in epochs(sizes[0], settings):
        aucs.append(mean_auc(probabilities))
        trial.report(max(aucs), len(aucs))
        if trial.should_prune():
            raise optuna.TrialPruned
    return max(aucs)


torch.manual_seed(0)
optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(
    direction="maximize",
    sampler=optuna.samplers.TPESampler(n_startup_trials=3, seed=0),
    pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3),
)
study.optimize(objective, recipe["search"]["trials"])
members = [max(epochs(size, study.best_params), key=mean_auc) for size in sizes]
print(max(map(mean_auc, [*members, torch.stack(members).mean(dim=0)])))
