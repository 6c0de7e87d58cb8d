import numpy as np
import pytest

from tellwhy.io.runs import Run
from tellwhy.workflows.demo import tickets
from tellwhy.workflows.review_session import ReviewSession
from tests.asking.words import REFUND_WORDS, Words, ask

# More texts than the pool of --limit 150 holds.
TEXTS = [f"{text} Order {number}." for number, text in enumerate(tickets(200)["text"].tolist() * 4)]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    directory = tmp_path_factory.mktemp("session")
    readers = [Words(name, (*REFUND_WORDS, "invoice"), noise=3) for name in "ab"]
    ask(TEXTS, out=directory, readers=readers, limit=150, highlighter=None, keep=None)
    return ReviewSession.from_run(directory)


def label_rows(session, entries, count, source):
    for _ in range(count):
        session.set_labels(entries)
        index = session.select_next_row(audit=source == "audit")
        answer = int(any(word in session.get_row(index)[1] for word in REFUND_WORDS))
        entries = [*entries, (index, {None: answer}, source)]
    session.set_labels(entries)
    return entries


def test_labels_settle_the_count_and_the_saved_run_has_the_same_results(session, tmp_path):
    expected = sum(any(word in text for word in REFUND_WORDS) for text in TEXTS)
    entries = label_rows(session, [], 20, "requested")
    count = session.get_counts()[None][1]
    assert abs(count - expected) < abs(session.results.counts[1] - expected) / 2
    assert session.get_results().counts[1] == pytest.approx(count, abs=8)

    entries = label_rows(session, entries, 60, "audit")
    results = session.get_results()
    assert len({index for index, *_ in entries}) == 80
    assert results.label_sources == {
        "requested": 20,
        "audited": 60,
        "volunteered": 0,
        "imported": 0,
    }
    low, _, high = results.estimates.share["yes"]
    assert low <= expected / len(TEXTS) <= high
    session.save(tmp_path)
    assert Run.open(tmp_path).results["estimates"]["share"] == results.estimates.share


def test_a_shorter_list_undoes_and_a_skipped_row_is_not_offered_again(session):
    entries = label_rows(session, [], 3, "requested")
    session.set_labels(entries[:2])
    assert session.select_next_row(audit=False) == entries[2][0]
    session.set_labels([(entries[0][0], None, "requested")])
    assert session.select_next_row(audit=False) != entries[0][0]
    assert np.array_equal(session.get_counts()[None], session.results.counts)
