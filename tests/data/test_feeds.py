import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raycxr import InputError
from raycxr.data.feeds import MemoryFeed, Worker, batch_lengths
from raycxr.data.tasks import targets, task_outputs

NAN = float("nan")


@given(st.integers(1, 500), st.integers(2, 64))
def test_batches_hold_every_example_and_none_is_tiny(total, size):
    lengths = batch_lengths(total, size)
    assert lengths.sum() == total
    assert lengths.max() <= size
    assert lengths.min() >= min(total, size // 2)


@given(st.lists(st.integers(1, 3), min_size=8, max_size=60), st.integers(1, 4))
def test_workers_share_out_the_global_batches_of_one(copies, count):
    feed, copies = MemoryFeed(np.arange(len(copies))[:, None] * 10), np.array(copies)
    lengths = batch_lengths(copies.sum(), 8)

    def epoch(worker):
        return list(feed.shuffled(copies, lengths, np.random.default_rng(1), worker))

    alone, shares = epoch(Worker()), [epoch(Worker(rank, count)) for rank in range(count)]
    for whole, *parts in zip(alone, *shares, strict=True):
        assert np.concatenate([it.inputs[:, 0] for it in parts]).tolist() == list(
            whole.positions * 10
        )
    assert np.bincount(np.concatenate([it.positions for it in alone])).tolist() == list(copies)


@given(st.integers(1, 40), st.integers(1, 8))
def test_workers_score_each_row_once(rows, count):
    feed = MemoryFeed(np.zeros((rows, 1)))
    shares = [Worker(rank, count).share(np.arange(rows)) for rank in range(count)]
    batches = [it for share in shares for it in feed.in_order(share, 3)]
    assert np.concatenate([it.positions for it in batches]).tolist() == list(range(rows))


INDEX = pd.DataFrame(
    {
        "label:Pneumothorax": [1, 0, 0, NAN],
        "label:Mass": [0, 1, 0, 1],
        "label:No Finding": [0, 0, 1, 0],
    }
)


@pytest.mark.parametrize(
    ("task", "negatives", "expected"),
    [
        ("pneumothorax", "all", {"Pneumothorax": [1, 0, 0, NAN]}),
        ("pneumothorax", "normal", {"Pneumothorax": [1, NAN, 0, NAN]}),
        ("any-finding", "all", {"Any Finding": [1, 1, 0, 1]}),
        ("findings", "all", {"Pneumothorax": [1, 0, 0, NAN], "Mass": [0, 1, 0, 1]}),
        (["MASS", "no finding"], "all", {"Mass": [0, 1, 0, 1], "No Finding": [0, 0, 1, 0]}),
    ],
)
def test_a_task_names_its_targets(task, negatives, expected):
    found = targets(INDEX, task_outputs(task, INDEX), negatives)
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, dtype="float32"))


def test_a_task_without_labels_lists_the_choices():
    with pytest.raises(InputError, match="Pneumothorax, Mass"):
        task_outputs("hernia", INDEX)
