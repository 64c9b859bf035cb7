import numpy as np
import pytest

from raycxr.errors import InputError
from raycxr.evaluation.subgroups import MAX_GROUPS, NOT_RECORDED, POOLED, groupings


def sizes(groups):
    return {name: int(mask.sum()) for name, mask in groups.items()}


def test_age_bands_start_on_birthdays_and_empty_ones_are_absent(make_rows):
    rows = make_rows(6).assign(age=[0, 17.9, 18, 39.9, 80, np.nan], view=None)
    ways = groupings(rows, [])
    assert sizes(ways["Age"]) == {"Under 18": 2, "18–39": 2, "80 and over": 1, NOT_RECORDED: 1}
    assert "View" not in ways


def test_a_value_that_few_patients_share_is_not_named(make_rows):
    rows = make_rows(100)
    rows["table:Site"] = ["North"] * 20 + [" North "] * 50 + ["Dr Rare"] * 18 + [""] * 12
    assert sizes(groupings(rows, ["site"])["Site"]) == {"North": 70, POOLED: 18, NOT_RECORDED: 12}


def test_a_column_of_numbers_is_cut_into_quarters_with_no_limits_shown(make_rows):
    rows = make_rows(100).assign(**{"table:Accession": [str(7000 + n) for n in range(100)]})
    groups = groupings(rows, ["Accession"])["Accession"]
    assert list(sizes(groups).values()) == [25] * 4
    assert groups["Lowest quarter"][:25].all()


def test_only_the_largest_of_many_groups_are_named(make_rows):
    rows = make_rows(600).assign(**{"table:Site": [f"site {n // 30}" for n in range(600)]})
    groups = sizes(groupings(rows, ["Site"])["Site"])
    assert (len(groups), groups[POOLED]) == (MAX_GROUPS + 1, 600 - 30 * MAX_GROUPS)


def test_the_index_own_columns_can_be_asked_for(make_rows):
    ways = groupings(make_rows(), ["View Position", "Follow-up #", "mass"])
    assert list(ways) == ["View", "Sex", "Age", "Follow-up", "Mass"]
    assert sizes(ways["Follow-up"]) == {"0": 150, "1": 150}


@pytest.mark.parametrize(
    ("column", "message"), [("Patient ID", "single out"), ("image", "single out"), ("Ward", "Site")]
)
def test_a_column_that_cannot_serve_is_refused(make_rows, column, message):
    with pytest.raises(InputError, match=message):
        groupings(make_rows(), [column])
