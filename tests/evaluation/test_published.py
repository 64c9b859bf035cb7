import pytest

from raycxr.evaluation.inputs import Provenance, Scored
from raycxr.evaluation.published import published_figures

SPLIT = {"by": "image", "test": 0.2, "subset": None}
ENSEMBLE = {"name": "paper-ensemble", "sizes": [256, 384, 512], "split": SPLIT}
WHOLE_NIH = {"layout": "nih", "source_images": 112_120, "recipe": ENSEMBLE}


def test_the_paper_protocol_on_the_whole_data_set_is_comparable(make_scored):
    published = published_figures(make_scored(negatives="normal"), Provenance(**WHOLE_NIH))
    assert published["figures"] == {"auc": 0.911}
    assert "random draw" in published["caveat"]


@pytest.mark.parametrize(
    ("negatives", "change", "cause"),
    [
        ("all", {}, "task"),
        ("normal", {"source_images": 2402}, "data"),
        ("normal", {"layout": "table"}, "data"),
        ("normal", {"external": True}, "data"),
        ("normal", {"official_split": True}, "split"),
        ("normal", {"recipe": ENSEMBLE | {"split": SPLIT | {"by": "patient"}}}, "split"),
        ("normal", {"recipe": ENSEMBLE | {"split": SPLIT | {"subset": 500}}}, "split"),
        ("normal", {"recipe": ENSEMBLE | {"sizes": [64]}}, "sizes"),
    ],
)
def test_any_departure_withholds_the_figure(make_scored, negatives, change, cause):
    published = published_figures(
        make_scored(negatives=negatives), Provenance(**WHOLE_NIH | change)
    )
    (difference,) = published["differences"]
    assert cause in difference
    assert "figures" not in published


@pytest.mark.parametrize(("name", "auc"), [("paper-binary", 0.596), ("paper-binary-tuned", 0.708)])
def test_the_binary_recipes_have_their_own_figures(make_scored, name, auc):
    scored = make_scored()
    scored = Scored(scored.rows, scored.probabilities.set_axis(["Any Finding"], axis=1))
    recipe = {"name": name, "sizes": [256], "split": {"subset": 20_000}}
    published = published_figures(scored, Provenance(**WHOLE_NIH | {"recipe": recipe}))
    assert published["figures"]["auc"] == auc


def test_other_recipes_have_none(make_scored):
    provenance = Provenance(**WHOLE_NIH | {"recipe": ENSEMBLE | {"name": "quick"}})
    assert published_figures(make_scored(negatives="normal"), provenance) is None
