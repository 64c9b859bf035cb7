import numpy as np
import pandas as pd
import pytest
import torch

from raycxr.data.phantoms import write_phantoms
from raycxr.errors import InputError
from raycxr.evaluation.inputs import Scored
from raycxr.evaluation.pointing import pointing
from raycxr.inference.bundle import Bundle
from raycxr.inference.combining import combine, heat_map
from raycxr.inference.heat_maps import blend, overlay, peak
from raycxr.inference.member import LoadedMember
from raycxr.inference.predictor import Predictor
from raycxr.models.head import PLACE_GAIN, Head, pool
from raycxr.models.settings import ModelSettings
from raycxr.sources.boxes import EDGES
from raycxr.sources.catalogue import SourceSettings, read_source
from raycxr.sources.layouts.nih import BOX_TABLE
from raycxr.storage import Location
from tests.inference.tiny_bundles import OUTPUTS, UNSEEN, chest, squares, tiny_bundle


def test_the_peak_lies_in_the_planted_finding():
    name = "Pneumothorax"
    bundle, output = Bundle.open(tiny_bundle()), OUTPUTS.index(name)
    fit = bundle.manifest.fits["float32"]
    chests = [it for it in map(chest, range(UNSEEN, UNSEEN + 200)) if name in it.boxes]
    inputs = squares([it.pixels for it in chests], bundle.sizes)
    readings = Predictor(bundle, "float32")(inputs, np.zeros((len(chests), 3), "f4"), [output])
    called = combine(readings, fit).ensemble[:, output] >= fit.points[name].threshold
    hits = []
    for number in np.flatnonzero(called):
        x, y = np.multiply(peak(heat_map(readings, number, output)), 192)
        left, top, width, height = chests[number].boxes[name]
        hits.append(left <= x <= left + width and top <= y <= top + height)
    assert len(hits) >= 30
    assert np.mean(hits) >= 0.8


@pytest.mark.parametrize(("pooling", "reduce"), [("average", np.mean), ("flatten", np.sum)])
def test_the_evidence_adds_up_to_a_linear_heads_logit(pooling, reduce):
    member = LoadedMember(Bundle.open(tiny_bundle()), "64", "float32")
    maps = torch.rand(2, 5, 3, 4)
    settings = ModelSettings(architecture="cnn", pooling=pooling)
    member.pooling, member.head = pooling, Head(settings, pool(maps, pooling).shape[1], 2)
    member.head.eval().requires_grad_(False)
    evidence = member.read_maps(maps, np.zeros((2, 3), "f4"), [1]).evidence[1]
    logits = member.head(pool(maps, pooling), None) - member.head.output.bias
    assert reduce(evidence, (1, 2)) == pytest.approx(logits[:, 1].detach().numpy(), abs=1e-5)


def test_a_region_that_the_head_ignores_has_no_evidence():
    member, pooling = LoadedMember(Bundle.open(tiny_bundle()), "64", "float32"), "max+grid"
    member.pooling, member.head = pooling, Head(ModelSettings(pooling=pooling), 50, 1).eval()
    weights = member.head.requires_grad_(False).output.weight.zero_()
    weights[0, 5:].view(5, 3, 3)[:, 0, 2] = 1
    maps = torch.rand(1, 5, 6, 6)
    evidence = member.read_maps(maps, np.zeros((1, 3), "f4"), [0]).evidence[0][0]
    logit = member.head(pool(maps, pooling), None) - member.head.output.bias
    assert evidence.mean() == pytest.approx(float(logit), abs=1e-5)
    assert np.count_nonzero(evidence) == np.count_nonzero(evidence[:2, 4:]) == 4


def test_scored_cells_give_the_mean_of_their_odds_and_point_at_the_highest():
    member, pooling = LoadedMember(Bundle.open(tiny_bundle()), "64", "float32"), "log-sum-exp"
    head = (
        Head(ModelSettings(pooling=pooling, demographics=True), 5, 2).eval().requires_grad_(False)
    )
    member.pooling, member.head = pooling, head
    maps, fields = torch.rand(1, 5, 6, 6), np.ones((1, 3), "f4")
    head.places[1, 1, 4] = 0.2
    weight = head.output.weight[1].numpy()
    logits = np.einsum("c,crk->rk", weight[:5], maps[0]) + weight[5:].sum()
    odds = np.exp(logits + (head.output.bias[1] + PLACE_GAIN * head.places[1]).numpy())
    reading = member.read_maps(maps, fields, [1])
    assert reading.probabilities[0, 1] == pytest.approx(odds.mean() / (1 + odds.mean()), rel=1e-5)
    assert reading.evidence[1][0] == pytest.approx(odds / odds.sum(), rel=1e-4)
    assert peak(blend(reading.evidence[1])) == pytest.approx((4.5 / 6, 1.5 / 6), abs=0.02)


def test_a_map_is_stretched_back_over_its_image():
    cells = np.zeros((8, 8), np.float32)
    cells[1, 6] = 1
    picture = overlay(blend([cells]), np.full((100, 400), 50, np.uint8))
    row, column = np.unravel_index(picture[..., 2].argmax(), (100, 400))
    assert (row, column) == pytest.approx((1.5 / 8 * 100, 6.5 / 8 * 400), abs=4)
    assert (picture[80, 50] == 50).all()


def test_even_evidence_gives_an_empty_map():
    assert not blend([np.zeros((4, 4), np.float32)]).any()


def test_boxes_are_shares_of_the_image_whatever_its_size(tmp_path):
    def boxes(size):
        source = Location.of(tmp_path / str(size))
        write_phantoms(source, 8, size)
        return read_source(source, SourceSettings()).boxes

    small, large = boxes(128), boxes(256)
    assert len(small) > 2
    assert small["image"].str.startswith("images/").all()
    assert small[EDGES].to_numpy() == pytest.approx(large[EDGES].to_numpy(), abs=0.03)


def test_nihs_boxes_find_their_reduced_images(real_data):
    source = Location.of(real_data / "nih-sample")
    boxes = read_source(source, SourceSettings()).boxes
    counts = boxes["finding"].value_counts()
    assert (len(boxes), counts["Pneumothorax"], counts["Infiltration"]) == (680, 70, 87)
    assert 0.9 < boxes[EDGES].max(axis=None) <= 1.001


def test_a_broken_box_table_is_refused(tmp_path):
    (tmp_path / BOX_TABLE).write_text("Image Index,Finding Label,x,y,w,h\na.png,Mass,1,2,wide,4\n")
    (tmp_path / "a.png").touch()
    with pytest.raises(InputError, match="mend the table"):
        read_source(Location.of(tmp_path), SourceSettings())


def test_pointing_counts_each_image_once_beside_the_centre():
    boxes = [
        ("a", "Mass", 0.0, 0.0, 0.2, 0.2),
        ("a", "Mass", 0.7, 0.7, 0.9, 0.9),  # holds a's peak
        ("b", "Mass", 0.4, 0.4, 0.6, 0.6),  # holds the centre
        ("c", "Effusion", 0.0, 0.0, 1.0, 1.0),
        ("not scored", "Mass", 0.0, 0.0, 1.0, 1.0),
    ]
    scored = Scored(
        rows=pd.DataFrame({"image": ["c", "a", "b"]}),
        probabilities=pd.DataFrame({"Mass": [0.9, 0.9, 0.1]}),
        thresholds={"Mass": 0.5},
        boxes=pd.DataFrame(boxes, columns=["image", "finding", *EDGES]),
        peaks={"Mass": np.full((3, 2), 0.8)},
    )
    assert pointing(scored) == {
        "Mass": {
            "all": {"images": 2, "peak": 0.5, "centre": 0.5},
            "true_positives": {"images": 1, "peak": 1.0, "centre": 0.0},
        }
    }
