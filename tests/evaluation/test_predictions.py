import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raycxr.errors import InputError
from raycxr.evaluation.predictions import PredictionsFile, predictions_csv
from raycxr.storage import Location


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = Location.of(tmp_path_factory.mktemp("predictions") / "p.csv")

    def read(text):
        file.write_text(text)
        table = PredictionsFile.read(file)
        return table.probabilities(list(table.headers_for(["Pleural_Thickening", "Mass"]).values()))

    return read


def test_text_that_a_spreadsheet_would_run_or_convert_is_marked():
    frame = pd.DataFrame(
        {"=Mass": [0.5, -1, 1], "image": ["=1+1.png", "0012", "0012.png"], "why": ["@a", None, "b"]}
    )
    assert list(csv.reader(io.StringIO(predictions_csv(frame)))) == [
        ["image", "'=Mass", "why"],
        ["'=1+1.png", "0.5", "'@a"],
        ["'0012", "-1.0", ""],
        ["0012.png", "1.0", "b"],
    ]


@given(st.lists(st.text("'=-+@01e.,;\" é/", min_size=1), min_size=1, max_size=5, unique=True))
def test_ids_read_back_as_they_were(read, ids):
    ids = list(dict.fromkeys(image.strip() or "a" for image in ids))
    assert list(read(predictions_csv(pd.DataFrame({"image": ids, "Mass": 0.5}))).index) == ids


@pytest.mark.parametrize(
    "text",
    [
        "image,Mass\na,0.25\nb,1\n",
        "Image;MASS\na;0,25\nb;1,000\n",
        "image,mass,note\na,25%,x\nb,100 %,y\n",
        "My model\n\n,Image Index,Mass\n0,a,2.5E-01\n1,b,1.0\n",
        "image,Mass\na,0.25\nb,1\na,.25\nc,\nd,NaN\n",
    ],
)
def test_spellings_of_one_file_agree(read, text):
    assert read(text).iloc[:, 0].to_dict() == {"a": 0.25, "b": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,Mass\na,0.1\n", "no column 'image'"),
        ("image,Mass\na,0.1\n,0.2\n", "Row 3 .* names no image"),
        ("image,Mass\na,0.1\nb,-2.3\n", "Row 3 .* '-2.3' under 'Mass'"),
        ("image,Mass\na,83\n", "Row 2 .* '83'"),
        ("image,Mass\na,inf\n", "Row 2 .* 'inf'"),
        ("image,Mass\na,high\n", "Row 2 .* 'high'"),
        ("image,Mass\na,\n", "no probabilities"),
        ("image,Mass,pleural thickening\na,0.1,\n", "'' under 'pleural thickening'"),
        ("image,Mass\na,0.1\nb,0.1\na,0.2\n", "Rows 2 and 4"),
        ("image,Mass,mass\na,0.1,0.2\n", "two columns for Mass"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
