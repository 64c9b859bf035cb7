import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

from raycxr.models.pretrained import to_safetensors
from raycxr.training.augmentation import augment, mix, oversampling_copies
from raycxr.training.loop import DivergedError, Training
from raycxr.training.loss import best_constant_logits, positive_weights, summed_loss
from raycxr.training.settings import AugmentationSettings
from tests import toys

NAN = float("nan")
TWO_PHASES = {**toys.SMALL_BACKBONE, "weights": "given", "dropout": 0.2}


def test_the_loss_is_the_formula_with_the_term_for_negatives():
    labels = torch.tensor([[1.0, 1], [0, 1], [0, NAN], [0, 0]])
    logits = torch.tensor([[0.5, -1], [1, 2], [-2, 9], [0, 0.3]], requires_grad=True)
    weights = positive_weights(labels, 0.5)
    assert weights.tolist() == pytest.approx([math.sqrt(4 / 1), math.sqrt(3 / 2)])
    losses = summed_loss(logits, labels, weights)
    for column, rows in enumerate([[0, 1, 2, 3], [0, 1, 3]]):
        y, p = labels[rows, column].numpy(), logits.detach()[rows, column].sigmoid().numpy()
        each = np.where(y == 1, weights[column], 1)
        assert losses[column].item() == pytest.approx(
            log_loss(y, p, sample_weight=each) * each.sum()
        )
    losses.sum().backward()
    assert logits.grad[2, 1] == 0


def test_the_first_logits_are_the_best_for_a_blind_model():
    labels = (torch.arange(10_000) % 10 == 0).float()[:, None]
    weights = positive_weights(labels, 1)
    logit = best_constant_logits(labels, weights).requires_grad_()
    summed_loss(logit.expand(10_000, 1), labels, weights).backward()
    assert abs(logit.grad) < 10


def test_training_stops_early_and_ends_with_the_best_weights():
    job = toys.job(epochs=30, patience=2, monitor="loss", learning_rate=0.02)
    job = replace(job, validation=replace(job.validation, labels=1 - job.validation.labels))
    training = toys.trained(job)
    losses = [epoch.validation_loss for epoch in training.history]
    assert len(losses) == np.argmin(losses) + 3 < 30
    images = torch.from_numpy(job.validation.open_feed().examples)
    scores = training.network.eval()(images, None).sigmoid().detach().numpy()
    assert log_loss(job.validation.labels, scores) == pytest.approx(min(losses), rel=1e-4)
    best = training.history[np.argmin(losses)]
    assert roc_auc_score(job.validation.labels, scores) == pytest.approx(best.validation_auc)


def test_the_trunk_stays_as_it_is_until_the_head_has_had_its_epochs():
    training = Training(toys.job(TWO_PHASES, head_epochs=2, epochs=1), torch.device("cpu"))
    first = {name: it.clone() for name, it in training.network.trunk.state_dict().items()}
    moved = [
        (epoch.phase, toys.largest_difference(first, training.network.trunk.state_dict()) > 0)
        for epoch in training.epochs()
    ]
    assert moved == [("head", False), ("head", False), ("all", True)]


@pytest.mark.parametrize("stop_after", [1, 2])
def test_a_resumed_training_ends_with_the_same_weights(stop_after):
    random = {"augmentation": {"flip": True, "crop": 0.1}, "mixup": 0.2, "oversample": 0.5}
    extras = {"schedule": "cosine", "average_weights": 1}
    job = toys.job(TWO_PHASES, head_epochs=1, monitor="loss", **random, **extras)
    first, second = (Training(job, torch.device("cpu")) for _ in range(2))
    next(epoch for epoch in first.epochs() if epoch.epoch == stop_after)
    second.restore(first.state())
    list(second.epochs())
    whole = toys.trained(job)
    assert (
        toys.largest_difference(
            second.learner.validated_network.state_dict(),
            whole.learner.validated_network.state_dict(),
        )
        == 0
    )


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "rmsprop"])
def test_each_optimiser_learns(optimizer):
    history = toys.trained(toys.job(optimizer=optimizer, learning_rate=0.01, epochs=5)).history
    assert history[-1].train_loss < history[0].train_loss / 2
    assert history[-1].validation_auc == 1


def test_the_head_can_learn_from_demographics_alone():
    def told(examples):
        noise = np.random.default_rng(0).integers(0, 256, (len(examples.labels), 32, 32), np.uint8)
        fields = np.repeat(examples.labels * 2 - 1, 3, axis=1)
        return replace(examples, demographics=fields, open_feed=lambda: toys.MemoryFeed(noise))

    job = toys.job({**toys.SMALL_CNN, "demographics": True}, learning_rate=0.01)
    job = replace(job, train=told(job.train), validation=told(job.validation))
    assert toys.trained(job).history[-1].validation_auc == 1


def test_a_loss_that_is_no_number_is_an_error():
    with pytest.raises(DivergedError, match="learning_rate"):
        toys.trained(toys.job(learning_rate=1e30))


def test_a_flip_is_a_mirror_image_or_nothing():
    torch.manual_seed(0)
    images = torch.randint(0, 256, (40, 16, 16), dtype=torch.uint8)
    changed = augment(images, AugmentationSettings(flip=True))[0].round()
    mirrored, same = ((changed == it).flatten(1).all(dim=1) for it in (images.flip(2), images))
    assert (mirrored ^ same).all()
    assert 10 < mirrored.sum() < 30


def test_moves_stay_within_their_limits_and_do_not_rotate():
    torch.manual_seed(0)
    images = torch.zeros(300, 64, 64, dtype=torch.uint8)
    images[:, 24:40, 16:48] = 255
    moved = augment(images, AugmentationSettings(rescale=0.125, crop=0.125))[0] / 255
    columns, rows = moved.amax(dim=1), moved.amax(dim=2)
    torch.testing.assert_close(moved, rows[:, :, None] * columns[:, None], atol=1e-4, rtol=0)
    scale = columns.sum(dim=1) / 32
    shift = ((columns * torch.arange(64)).sum(dim=1) / columns.sum(dim=1) - 31.5) / scale / 64
    assert [scale.min(), scale.max()] == pytest.approx([0.875, 1.125], abs=0.01)
    assert [shift.min(), shift.max()] == pytest.approx([-0.0625, 0.0625], abs=0.003)


def test_mixup_blends_labels_as_it_blends_pixels():
    labels = torch.tensor([[1.0, NAN], [0, 1], [1, 0], [0, 0]])
    pixels = (labels[:, :1, None] * 255).byte().expand(4, 2, 2)
    mixed_pixels, mixed = mix([pixels, labels], 1.0)
    torch.testing.assert_close(mixed_pixels[:, 0, 0] / 255, mixed[:, 0])
    assert mixed[:, 1].isnan().tolist() == [True, True, False, False]


def test_oversampling_lifts_only_rare_findings():
    labels = np.zeros((100, 2))
    labels[:4, 0], labels[50:, 1] = 1, 1
    assert oversampling_copies(labels, 0.2).tolist() == [5] * 4 + [1] * 96
    assert oversampling_copies(labels, 0).tolist() == [1] * 100


def in_folds(job):
    return replace(job, validation=job.train, folds=np.arange(len(job.train.labels)) % 4 // 2)


def test_each_fold_is_scored_as_by_a_training_without_it():
    job = in_folds(toys.job(epochs=1))
    crossed, images = toys.trained(job), job.train.open_feed().examples
    trial = toys.trained(replace(job, is_trial=True))  # whose logits keep each fold's own scale

    def part(chosen):
        feed = partial(toys.MemoryFeed, images[chosen])
        return toys.Examples(job.train.labels[chosen], job.train.demographics[chosen], feed)

    for is_out in (job.folds == 0, job.folds == 1):
        alone = toys.trained(replace(job, train=part(~is_out), validation=part(is_out), folds=None))
        torch.testing.assert_close(trial.best_logits[is_out], alone.best_logits)
        in_order = crossed.best_logits[is_out][alone.best_logits[:, 0].argsort(), 0]
        assert (in_order.diff() >= 0).all()
    whole = toys.trained(replace(job, folds=None))
    assert toys.largest_difference(crossed.best_weights, whole.best_weights) == 0
    assert crossed.history[0].validation_rows == len(images)
    assert crossed.history[0].validation_auc == pytest.approx(
        roc_auc_score(job.train.labels, trial.best_logits)
    )


def test_a_trial_in_folds_gives_the_same_figures_with_one_network_less():
    job = in_folds(toys.job())
    member, trial = toys.trained(job), toys.trained(replace(job, is_trial=True))
    assert (len(member.learners), len(trial.learners)) == (3, 2)
    for ours, theirs in zip(trial.history, member.history, strict=True):
        assert (ours.validation_loss, ours.is_best) == (theirs.validation_loss, theirs.is_best)


def test_a_training_in_folds_resumes():
    job = in_folds(toys.job())
    first, second = (Training(job, torch.device("cpu")) for _ in range(2))
    next(first.epochs())
    second.restore(first.state())
    list(second.epochs())
    assert second.best_logits.equal(toys.trained(job).best_logits)


@pytest.mark.parametrize(
    ("model", "afresh"),
    [
        ({**TWO_PHASES, "pooling": "log-sum-exp", "standardise": True}, []),
        ({**TWO_PHASES, "architecture": "test_vit"}, ["trunk.model.pos_embed"]),
    ],
)
def test_a_larger_member_goes_on_from_the_smaller(model, afresh):
    job = toys.job(model, head_epochs=1, epochs=1, growing_epochs=2)
    smaller = toys.trained(job).network.state_dict()
    job = replace(job, size=48, train=toys.examples(20, 0, 48), validation=toys.examples(9, 1, 48))
    larger = Training(job.grown_from(partial(to_safetensors, smaller)), torch.device("cpu"))
    first = larger.network.state_dict()
    assert [name for name, it in smaller.items() if not it.equal(first[name])] == afresh
    assert [epoch.phase for epoch in larger.epochs()] == ["all", "all"]


def test_a_pretrained_trunks_features_start_centred_and_on_one_scale():
    job = toys.job({**TWO_PHASES, "standardise": True})
    network = Training(job, torch.device("cpu")).network.eval()
    features = network.features(torch.from_numpy(job.train.open_feed().examples)).detach()
    scaled = (features - network.head.feature_mean) / network.head.feature_std
    assert scaled.mean(dim=0).abs().max() < 1e-3
    assert 0.9 < scaled.std(dim=0).max() < 1


def test_a_trial_on_a_subset_is_a_training_on_the_first_examples():
    job = toys.job(rows=(60, 23))
    first = replace(job.train, labels=job.train.labels[:24])
    subset, alone = replace(job, most_examples=24), replace(job, train=first)
    assert not subset.trains_a_member and replace(job, most_examples=60).trains_a_member
    assert toys.largest_difference(*(toys.trained(it).best_weights for it in (subset, alone))) == 0
