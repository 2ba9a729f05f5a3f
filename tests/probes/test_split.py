import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from actstore import InputError
from probes import Split
from probes.sample import draw_sample


def labelled(**columns):
    return xr.Dataset(
        coords={name: ("row", np.asarray(values).astype(str)) for name, values in columns.items()}
    )


def table(dataset, **options):
    return dataset.to_dataframe().assign(
        cell=(sample := draw_sample(dataset, Split(**options), [])).cell, fold=sample.fold
    )


@given(st.lists(st.integers(1, 6), min_size=20, max_size=200), st.integers(1, 9), st.integers(0, 99))
def test_no_group_crosses_a_split_and_each_stratum_gives_its_share(sizes, speakers, seed):
    utterance = np.repeat(np.arange(len(sizes)), sizes)
    rows = table(labelled(utterance=utterance, speaker=utterance % speakers), seed=seed)
    assert (rows.groupby("utterance").cell.nunique() == 1).all()
    groups = rows.drop_duplicates("utterance")
    assert (
        (groups.fold == -1).groupby(groups.speaker).sum() - groups.speaker.value_counts() * 0.2
    ).abs().max() < 1
    assert np.ptp(np.bincount(groups.fold[groups.fold >= 0])) <= 1


def test_folds_are_the_same_in_any_row_order_and_on_any_machine():
    utterance = np.repeat(np.arange(41), 3)
    folds = [
        table(labelled(utterance=order)).groupby("utterance").fold.first()
        for order in (utterance, np.random.default_rng(0).permutation(utterance))
    ]
    pd.testing.assert_series_equal(*folds)
    assert "".join("01234T"[fold] for fold in folds[0]) == "T132T33400T00T2231244T01T421113223T4T4001"
    assert not folds[0].equals(table(labelled(utterance=utterance), seed=1).groupby("utterance").fold.first())


def test_without_a_group_rows_are_split_singly():
    rows = table(labelled(utterance=np.arange(500) // 50, speaker=np.arange(500) // 250), group=None)
    assert (rows.groupby("utterance").fold.nunique() > 1).all()
    assert list((rows.fold == -1).groupby(rows.speaker).sum()) == [50, 50]


def test_a_text_models_copies_of_one_sentence_stay_together():
    dataset = labelled(utterance=np.arange(160), sentence=np.arange(160) % 20, speaker=np.arange(160) // 20)
    text, speech = (
        table(dataset.assign_attrs(modality=each)).groupby("sentence").fold.nunique()
        for each in ("text", "speech")
    )
    assert text.max() == 1 < speech.min()


def test_a_balanced_speaker_disjoint_split():
    speaker = np.repeat(np.arange(50), 4)
    rows = table(
        labelled(speaker=speaker, dialect=np.digitize(speaker, [10, 25])), group="speaker", balance="dialect"
    )
    assert (rows.groupby("speaker").fold.nunique() == 1).all()
    assert list(rows[rows.fold >= 0].groupby("dialect").speaker.nunique()) == [8, 8, 8]
    assert list(rows[rows.fold == -1].groupby("dialect").speaker.nunique()) == [2, 2, 2]


def test_training_on_one_selection_and_testing_on_another():
    utterance = np.arange(400) // 4
    dataset = labelled(utterance=utterance, age=utterance % 3, phone=np.arange(400) % 2)
    rows = table(dataset, train_on={"age": "0"}, test_on={"age": {1}})
    assert rows.groupby("age").fold.agg(lambda folds: set(folds.clip(upper=0))).tolist() == [{0}, {-1}, {-2}]
    rows = table(dataset, train_on={"phone": "0"}, test_on={"phone": "1"})  # both are in every utterance
    training, test = rows[rows.fold >= 0], rows[rows.fold == -1]
    assert (set(training.phone), set(test.phone), test.utterance.nunique()) == ({"0"}, {"1"}, 20)
    assert not set(training.utterance) & set(test.utterance)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "utterence"}, "Did you mean 'utterance'"),
        ({"group": "speaker"}, "Unknown row label 'speaker'"),
        ({"test": 20}, "between 0 and 1"),
        ({"folds": 1}, "2 to 100 folds"),
        ({"balance": "phone"}, "varies within a group"),
        ({"train_on": {"phone": "0"}}, "both train_on and test_on"),
        ({"train_on": {"phone": "0"}, "test_on": {"phone": "7"}}, "Unknown phone '7'"),
    ],
)
def test_bad_splits_are_named(options, message):
    with pytest.raises(InputError, match=message):
        table(labelled(utterance=np.arange(100) // 2, phone=np.arange(100) % 2), **options)
