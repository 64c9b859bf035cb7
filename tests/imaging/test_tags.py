import pytest

from raycxr.imaging.tags import is_lateral, parse_age, parse_sex, parse_view


@pytest.mark.parametrize(
    ("text", "years"),
    [
        *[(text, 58) for text in ("58", "058Y", " 58.0 ", "58,0", "58 years", "58+")],
        ("005M", 5 / 12),
        ("026W", 26 * 7 / 365.25),
        ("001D", 1 / 365.25),
        *[(text, None) for text in ("", "414", "411Y", "-3", "nan", "inf", "58 kg", "40-49")],
    ],
)
def test_ages(text, years):
    assert parse_age(text) == pytest.approx(years)


def test_sexes():
    assert list(map(parse_sex, ["f", "Female ", "M", "O", ""])) == ["F", "F", "M", None, None]


@pytest.mark.parametrize(
    ("text", "view", "from_the_side"),
    [
        ("pa", "PA", False),
        ("A.P.", "AP", False),
        ("AP Supine", "AP", False),
        ("PA and lateral", "PA", False),
        ("AP/PA", None, False),
        ("Frontal", None, False),
        ("Lateral", None, True),
        ("RL", None, True),
    ],
)
def test_views(text, view, from_the_side):
    assert (parse_view(text), is_lateral(text)) == (view, from_the_side)
