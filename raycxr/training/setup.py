"""What a training works out before its first step: the targets, and the network to start from."""

from dataclasses import dataclass

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor

from raycxr.data.feeds import Feed, Worker
from raycxr.models.devices import mixed_dtype
from raycxr.models.head import Head
from raycxr.models.network import Network, feature_count
from raycxr.models.trunks import build_trunk
from raycxr.training.augmentation import oversampling_copies
from raycxr.training.job import TrainingJob
from raycxr.training.loss import best_constant_logits, positive_weights

# Compiling takes about a minute, which a GPU wins back over this many steps.
STEPS_THAT_REPAY_COMPILING = 6000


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
    def of(cls, job: TrainingJob, device: torch.device) -> "Targets":
        settings, labels, others = job.training, job.train.labels, job.train.other_labels
        outputs = labels.shape[1]
        copies = oversampling_copies(labels, settings.oversample)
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
    columns = targets.labels.shape[1]
    if job.on_cached_features:
        batches = feed.in_order(4096, Worker())
        features = torch.cat([torch.from_numpy(batch.inputs) for batch in batches])
        trunk, head = None, Head(job.model, features.shape[1], columns)
        head.standardise_on(features)
    else:
        trunk = build_trunk(job.model, job.size)
        head = Head(job.model, feature_count(trunk, job.model, job.size), columns)
        if job.first_weights:
            trunk.load_state_dict(load(job.first_weights()))
    head.start_at(targets.first_logits)
    if job.first_head:
        state = head.state_dict()
        for name, tensor in load(job.first_head).items():
            state[name][: len(tensor)] = tensor  # auxiliary outputs start afresh
    network = Network(job.model, trunk, head)
    network.freeze_batchnorm = job.training.freeze_batchnorm
    if job.training.precision == "auto":
        network.trunk_dtype = mixed_dtype(device)
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def should_compile(job: TrainingJob, steps: int, device: torch.device) -> bool:
    if job.training.compile != "auto":
        return job.training.compile
    return device.type == "cuda" and steps >= STEPS_THAT_REPAY_COMPILING
