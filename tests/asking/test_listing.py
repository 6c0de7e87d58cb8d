import numpy as np

from tellwhy.asking import listing


def test_a_rare_answer_past_the_limit_is_listed_whole(monkeypatch):
    monkeypatch.setattr(listing, "_ROWS", 10)
    first, second = np.zeros((2, 1000), int)
    first[[500, 999]], second[700] = 1, 1
    found = listing.listed(["text"] * 1000, [first, second])
    assert np.flatnonzero(found).tolist() == [*range(7), 500, 700, 999]
    monkeypatch.setattr(listing, "_CHARACTERS", 13)
    assert np.flatnonzero(listing.listed(["text"] * 1000, [first])).tolist() == [0, 1, 500]
