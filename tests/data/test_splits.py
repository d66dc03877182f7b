from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from dgl_textssl.data.splits import holdout


def test_each_class_gives_its_share():
    labels = ["a"] * 700 + ["b"] * 250 + ["c"] * 50 + ["alone"]
    texts = list(map(str, range(len(labels))))
    _, val = holdout(texts, labels, 0.1, 0)
    assert Counter(labels[index] for index in val) == {"a": 70, "b": 25, "c": 5}
    assert val.tolist() == holdout(texts, labels, 0.1, 0)[1].tolist() != holdout(texts, labels, 0.1, 1)[1].tolist()


def test_many_small_classes_still_give_the_fraction():
    _, val = holdout(list(map(str, range(600))), [index // 3 for index in range(600)], 0.1, 0)
    assert len(val) == 60


LABELS = st.one_of(st.sampled_from(["a", "b", 3, None]), st.lists(st.sampled_from("xyz"), unique=True).map(tuple))


@given(st.lists(st.tuples(st.text("abA ", max_size=3), LABELS), max_size=60), st.floats(0, 0.99), st.integers(0, 9))
def test_invariants(rows, fraction, seed):
    texts, labels = [text for text, _ in rows], [label for _, label in rows]
    train, val = holdout(texts, labels, fraction, seed)

    def classes(indices):
        return {name for i in indices for name in (labels[i] if isinstance(labels[i], tuple) else [labels[i]])}

    assert sorted([*train, *val]) == list(range(len(rows)))
    assert classes(val) <= classes(train)
    assert not {tuple(texts[i].lower().split()) for i in train} & {tuple(texts[i].lower().split()) for i in val}
