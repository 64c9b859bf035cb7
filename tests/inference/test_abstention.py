import re
from functools import cache

import numpy as np
import pytest

from raycxr.data.phantoms import PREVALENCE, phantom
from raycxr.imaging.decode import decode
from raycxr.imaging.resize import resize
from raycxr.inference.bundle import Bundle
from raycxr.inference.combining import combine
from raycxr.inference.frontal_network import FrontalNetwork, shipped_weights
from raycxr.inference.out_of_distribution import USUAL_LIMIT, Impression, fit_frontal_check
from raycxr.inference.predictor import Predictor
from tests.inference.tiny_bundles import UNSEEN, chest, squares, tiny_bundle
from tests.inference.unsuitable_images import TRAINED_ON, projected_lateral, unsuitable_kinds

# nih-sample calls them frontal. The network was trained on none of these patients.
REAL_LATERALS = ("00002592_003", "00002705_000", "00005400_009", "00009683_005")


def reasons(images):
    bundle = Bundle.open(tiny_bundle())
    inputs = squares([np.ascontiguousarray(it) for it in images], bundle.sizes)
    readings = Predictor(bundle, "float32")(inputs, np.zeros((len(images), 3), np.float32))
    sides = [min(it.shape) for it in images]
    return combine(readings, bundle.manifest.fits["float32"], sides).abstained


def unseen(count):
    return [chest(UNSEEN + number).pixels for number in range(count)]


def looked_at(images):
    return FrontalNetwork.of(shipped_weights()).look_at(list(map(np.ascontiguousarray, images)))


def log_odds(images):
    return looked_at(images).log_odds


def with_log_odds(odds):
    return [Impression(odds, [], np.zeros((len(odds), 1)))]


def limit_of(validation):
    return fit_frontal_check(b"", with_log_odds(validation), None, 256).limit


def abstention_rate(odds, validation_images):
    """Return the mean share of other images that fail, over many draws of a validation set."""
    rng = np.random.default_rng(0)
    draws = (np.split(rng.permutation(odds), [validation_images]) for _ in range(200))
    return np.mean([np.mean(others < limit_of(validation)) for validation, others in draws])


def test_unseen_chests_are_answered():
    assert sum(map(bool, reasons(unseen(200)))) <= 4


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("on its left side", "on its side"),
        ("on its right side", "on its side"),
        ("upside down", "upside down"),
        ("inverted", "black and white swapped"),
        ("upper half", "part of a chest"),
        ("without the top 30%", "part of a chest"),
    ],
)
def test_an_altered_chest_is_named(kind, words):
    found = reasons([TRAINED_ON[kind](image) for image in unseen(40)])
    assert np.mean([words in str(reason) for reason in found]) >= 0.95


def test_a_lateral_view_is_named():
    found = reasons([projected_lateral(seed) for seed in range(40)])
    assert np.mean(["lateral" in str(reason) for reason in found]) > 0.5


def test_every_unsuitable_kind_is_abstained_on():
    for kind, images in unsuitable_kinds(unseen(50)).items():
        assert np.mean(list(map(bool, reasons(images)))) >= 0.98, kind


def test_a_thumbnail_is_abstained_on():
    found = reasons([resize(unseen(1)[0], [side])[side] for side in (32, 48)])
    assert "at least 36 pixels" in found[0]
    assert found[1] is None


@pytest.mark.parametrize(
    ("sides", "smallest"),
    [([1024] * 200, 192), ([64] + [1024] * 200, 192), ([128] * 50 + [1024] * 50, 96), (None, 0)],
)
def test_the_smallest_size_follows_the_model_and_its_data(sides, smallest):
    assert fit_frontal_check(b"", with_log_odds(np.ones(9)), sides, 256).smallest_side == smallest


@pytest.mark.parametrize("validation_images", [30, 100, 500])
def test_the_limit_gives_way_to_a_site_whose_images_look_unusual(validation_images):
    odds = np.random.default_rng(0).normal(2, 3, 2000)
    assert np.mean(odds < USUAL_LIMIT) > 0.3
    assert abstention_rate(odds, validation_images) <= 0.02


def test_lateral_views_among_the_validation_images_do_not_lower_the_limit():
    laterals = [projected_lateral(seed) for seed in range(5)]
    assert limit_of(log_odds([*unseen(45), *laterals])) == USUAL_LIMIT


@cache
def own_kind(data, name):
    """Return images of patients that the network was not trained on."""
    if name == "phantoms":
        findings = list(PREVALENCE)
        return [phantom(seed, 128, findings[seed % 5 :][:2]).pixels for seed in range(600)]
    files = sorted((data / name).rglob("*.jp*g"))
    if name == "guangzhou-children":
        files = [it for it in files if int(re.search(r"(person|IM-)(\d+)", it.name)[2]) % 2 == 0]
    return [resize(decode(it.read_bytes()).pixels, [128])[128] for it in files]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nih-sample", "guangzhou-children", "phantoms"])
def test_own_images_pass_and_unsuitable_ones_fail(real_data, name):
    images = own_kind(real_data, name)
    odds = log_odds(images)
    for validation_images in (30, 100, 300):
        assert abstention_rate(odds, validation_images) <= 0.02
    limit = limit_of(odds[::2])
    for kind, unsuitable in unsuitable_kinds(images[1 :: len(images) // 200]).items():
        is_known_shortfall = (name, kind) == ("guangzhou-children", "upper half")  # see the docs
        assert np.mean(log_odds(unsuitable) < limit) >= (0.96 if is_known_shortfall else 0.98), kind


def test_real_lateral_views_are_abstained_on(real_data):
    files = [real_data / "nih-sample" / "images" / f"{name}.jpg" for name in REAL_LATERALS]
    assert all(
        "lateral" in str(it) for it in reasons([decode(it.read_bytes()).pixels for it in files])
    )
