"""What a run will do, and roughly how long that will take."""

import math
import time

import torch
from torch.nn import functional

from raycxr.cluster.resources import Capacity
from raycxr.models.cost import forward_flops
from raycxr.models.devices import mixed_dtype
from raycxr.progress import duration
from raycxr.recipes.recipe import Recipe
from raycxr.runs.initial_weights import defined_model, with_own_start
from raycxr.runs.quantised_trunks import reduces_features
from raycxr.runtimes.precision import QUANTISED_SPEED_UP
from raycxr.sources.columns import TEST, TRAIN, VALIDATION
from raycxr.training.job import can_cache_features, phases

GPU_FLOPS = 15e12  # what a mid-range GPU sustains on these networks in mixed precision
# The share of a bare convolution's speed that whole networks reach on a CPU.
INFERENCE_EFFICIENCY, TRAINING_EFFICIENCY = 0.6, 0.6
UNPRUNED_SHARE = 0.5  # of a trial's epochs
START_SECONDS, HEAD_SECONDS_AN_IMAGE = 8, 6e-5


def describe(recipe: Recipe, counts: dict[str, int], trials: int, capacity: Capacity) -> str:
    model, sizes = recipe.model, ", ".join(map(str, recipe.sizes))
    steps = [f"train {'frozen ' * model.is_frozen}{model.architecture} at {sizes} px"]
    if trials:
        keys = ", ".join(key.rpartition(".")[2] for key in recipe.search.space)
        steps.insert(0, f"search {trials} trials at {recipe.sizes[0]} px over {keys}")
    seconds = _seconds(recipe, counts, trials, capacity)
    for further, own_sizes in recipe.further_members().values():
        steps.append(f"train {further.model.architecture} at {', '.join(map(str, own_sizes))} px")
        further = with_own_start(further).model_copy(update={"sizes": own_sizes})
        seconds += _seconds(further, counts, 0, capacity)
    advice = " Without a GPU, --recipe quick is far faster." * (
        seconds > 7200 and not capacity.gpus and not model.is_frozen
    )
    folds = recipe.split.folds
    validating = f"validated in {folds} folds" if folds else f"{counts[VALIDATION]:,} to validate"
    return (
        f"Images: {counts[TRAIN]:,} to train, {validating}, "
        f"{counts[TEST]:,} to test.\nPlan: {'; '.join(steps)}; calibrate; report. "
        f"That takes roughly {duration(seconds)}, or less if training stops early.{advice}"
    )


def _seconds(recipe: Recipe, counts: dict[str, int], trials: int, capacity: Capacity) -> float:
    model, training = defined_model(recipe), recipe.training
    if capacity.gpus:
        training_rate = GPU_FLOPS * capacity.gpus
        inference_rate = training_rate / 3
    else:
        dtype = mixed_dtype(torch.device("cpu")) if training.precision == "auto" else torch.float32
        training_rate = TRAINING_EFFICIENCY * _core_flops(dtype) * capacity.cpus
        inference_rate = INFERENCE_EFFICIENCY * _core_flops(torch.float32) * capacity.cpus
    folds = recipe.split.folds
    fitted = counts[TRAIN] + counts[VALIDATION]
    total = float(START_SECONDS * (len(recipe.sizes) + 3))
    trial_share = UNPRUNED_SHARE * min(1, (recipe.search.images or math.inf) / counts[TRAIN])
    for size in recipe.sizes:
        forward = forward_flops(model, size)
        is_first = size == recipe.sizes[0]
        trainings = (1 + trials * trial_share * is_first) * (folds or 1)
        own = training.when_grown() if training.growing_epochs and not is_first else training
        total += forward * (counts[VALIDATION] + counts[TEST]) / inference_rate
        if can_cache_features(model, training):
            is_reduced = reduces_features(recipe, model, size, capacity)
            total += forward * fitted / inference_rate / (QUANTISED_SPEED_UP if is_reduced else 1)
            total += trainings * own.epochs * fitted * HEAD_SECONDS_AN_IMAGE
            continue
        for phase, epochs in phases(model, own):
            passes = counts[TRAIN] * (0 if phase == "head" else 2) + fitted
            total += trainings * epochs * passes * forward / (1 + model.mirror) / training_rate
    return total


def _core_flops(dtype: torch.dtype) -> float:
    """Time one convolution on this machine, which stands in for the cluster's."""
    images = torch.ones(2, 128, 32, 32, dtype=dtype).to(memory_format=torch.channels_last)
    kernel = torch.ones(128, 128, 3, 3, dtype=dtype).to(memory_format=torch.channels_last)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    times = []
    for _ in range(5):
        started = time.perf_counter()
        functional.conv2d(images, kernel, padding=1)
        times.append(time.perf_counter() - started)
    torch.set_num_threads(threads)
    return 2 * images.numel() * 128 * 9 / min(times)
