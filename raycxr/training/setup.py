"""What a training works out before its first step: the targets, and the network to start from."""

from dataclasses import dataclass

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, nn

from raycxr.data.feeds import Feed
from raycxr.models.devices import mixed_dtype
from raycxr.models.head import Head
from raycxr.models.network import Network, feature_count
from raycxr.models.trunks import build_trunk
from raycxr.training.augmentation import oversampling_copies
from raycxr.training.job import TrainingJob
from raycxr.training.loss import best_constant_logits, positive_weights

# Compiling takes about a minute, which a GPU wins back over this many steps.
STEPS_THAT_REPAY_COMPILING = 6000
IMAGES_TO_STANDARDISE = 128


@dataclass(frozen=True)
class Targets:
    """The task's outputs, then any other findings that are learned beside them."""

    labels: np.ndarray
    outputs: int
    copies: np.ndarray  # of each example in an epoch
    positive_weights: Tensor
    shares: Tensor  # of each column in the loss
    first_logits: Tensor

    @classmethod
    def of(cls, job: TrainingJob, is_shown: np.ndarray, device: torch.device) -> "Targets":
        settings, labels, others = job.training, job.train.labels, job.train.other_labels
        outputs = labels.shape[1]
        copies = np.zeros(len(labels), np.int64)
        copies[is_shown] = oversampling_copies(labels[is_shown], settings.oversample)
        shares = [1 / outputs] * outputs
        if settings.auxiliary_weight and others is not None and others.size:
            labels = np.hstack([labels, others])
            shares += [settings.auxiliary_weight / others.shape[1]] * others.shape[1]
        shown = torch.from_numpy(labels.repeat(copies, axis=0)).to(device)
        weights = positive_weights(shown, settings.class_weight_scale)
        first_logits = best_constant_logits(shown, weights).cpu()
        return cls(labels, outputs, copies, weights, torch.tensor(shares).to(device), first_logits)


def first_network(job: TrainingJob, targets: Targets, feed: Feed, device: torch.device) -> Network:
    torch.manual_seed(job.training.seed)
    shown = np.flatnonzero(targets.copies)
    if job.on_cached_features:
        trunk, features = None, next(feed.in_order(shown, 1)).inputs.shape[1]
    else:
        trunk = build_trunk(job.model, job.size)
        features = feature_count(trunk, job.model, job.size)
        if job.first_weights:
            trunk.load_state_dict(load(job.first_weights()))
    network = Network(job.model, trunk, Head(job.model, features, targets.labels.shape[1]))
    network.head.start_at(targets.first_logits)
    network.freeze_batchnorm = job.training.freeze_batchnorm
    if job.training.precision == "auto":
        network.trunk_dtype = mixed_dtype(device)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if job.smaller_member:
        _go_on_from(job.smaller_member(), network)
    elif job.first_head:
        _go_on_from(job.first_head, network.head)
    elif job.on_cached_features:
        batches = feed.in_order(shown, 4096)
        network.head.standardise_on(torch.cat([torch.from_numpy(it.inputs) for it in batches]))
    elif job.model.standardise and job.model.is_pretrained:  # random ones have no scale to keep
        batches = feed.in_order(shown[:IMAGES_TO_STANDARDISE], 8)
        with torch.no_grad():
            found = [network.eval().features(torch.tensor(it.inputs).to(device)) for it in batches]
        network.head.standardise_on(torch.cat(found))
    return network


def _go_on_from(weights: bytes, module: nn.Module) -> None:
    """Take the weights that fit. Those whose shape follows the image's size start afresh."""
    state = module.state_dict()
    for name, tensor in load(weights).items():
        own = state[name]
        if name.removeprefix("head.").startswith(("output.", "places")):
            own = own[: len(tensor)]  # and so do auxiliary outputs
        if own.shape == tensor.shape:
            own.copy_(tensor)


def should_compile(job: TrainingJob, steps: int, device: torch.device) -> bool:
    if job.training.compile != "auto":
        return job.training.compile
    return device.type == "cuda" and steps >= STEPS_THAT_REPAY_COMPILING
