"""An epoch at 256 px with its validation, under `raycxr.train`, beside the usual PyTorch loop.

Each side's second epoch is timed. raycxr runs as it does by default, in bfloat16 where the CPU has
it, and also in float32 like the baseline.
"""

import json
import os
import tempfile
from pathlib import Path

import pandas as pd
import torch
import usual
from common import arguments, repeated_originals, save, seconds

import raycxr

BATCH = 32
MODELS = {
    "cnn": {"architecture": "cnn", "pooling": "flatten", "dense_layers": 1, "dense_size": 128},
    "resnet": {"architecture": "resnet50", "weights": "random", "finetune_stages": "all"},
}


def own_epoch(source: Path, out: Path, model: str, precision: str) -> float:
    training = {"epochs": 2, "optimizer": "adam", "batch_size": BATCH, "precision": precision}
    recipe = raycxr.Recipe(
        task="any-finding",
        sizes=[256],
        model=MODELS[model],
        training={**training, "augmentation": usual.AUGMENTATION},
        ensemble={"precision": "float32"},
    )
    raycxr.train(source, out, recipe)
    (history,) = out.glob("members/*/256px/history.json")
    return json.loads(history.read_text())[1]["seconds"]


def usual_epoch(table: pd.DataFrame, splits: pd.Series, name: str) -> float:
    train, validation = (
        usual.loader(usual.Files(part["path"], part["label"], 256, is_train), BATCH, os.cpu_count())
        for part, is_train in (
            (table[splits == "train"], True),
            (table[splits == "validation"], False),
        )
    )
    model = usual.cnn(256) if name == "cnn" else usual.resnet50()
    optimizer = torch.optim.Adam(model.parameters())

    def epoch() -> None:
        usual.epoch(model, train, optimizer)
        usual.predictions(model, validation)

    epoch()
    return seconds(epoch)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--images", type=int)
    options = parser.parse_args()
    count = options.images or {"cnn": 960, "resnet": 192}[options.model]
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        table = repeated_originals(options.data, count, source)
        own, full = (
            own_epoch(source, Path(scratch, it), options.model, it) for it in ("auto", "float32")
        )
        splits = pd.read_parquet(Path(scratch, "auto", "splits.parquet")).sort_values("image")
        baseline = usual_epoch(table, splits["split"].reset_index(drop=True), options.model)
    save(
        f"train-{options.model}",
        baseline / own,
        float32_ratio=baseline / full,
        training_images=int((splits["split"] == "train").sum()),
        seconds=own,
        float32_seconds=full,
        usual_seconds=baseline,
    )


if __name__ == "__main__":
    main()
