"""The server of `review --serve`, over HTTP."""

import errno
import shutil

import pytest

import tellwhy as tw
from tellwhy.io.runs import Run
from tellwhy.workflows.demo import tickets
from tellwhy.workflows.review_journal import Journal, replay
from tests.asking.words import ask
from tests.review_client import ReviewClient, serve_in_thread


@pytest.fixture(scope="module")
def asked(tmp_path_factory):
    directory = tmp_path_factory.mktemp("asked")
    ask(tickets(40)[["text"]], out=directory)
    return directory


@pytest.fixture
def run(asked, tmp_path):
    return shutil.copytree(asked, tmp_path / "run")


def list_answers(directory):
    actions = replay(Journal.load(directory).events)
    return [action["answers"] for action in actions if action["event"] == "label"]


def test_other_hosts_and_origins_are_refused_and_change_nothing(run, tmp_path):
    with serve_in_thread(run) as client:
        label = client.encode("label", [1])
        for headers in [
            {"Host": f"example.com:{client.port}"},
            {"Host": f"localhost.example.com:{client.port}"},
            {"Origin": "https://example.com"},
            {"Origin": "null"},
            {"Origin": f"http://127.0.0.1:{client.port + 1}"},
            {"Sec-Fetch-Site": "cross-site"},
        ]:
            for path in ("/", "/state", "/report"):
                assert client.request("GET", path, **headers)[0] == 403, headers
            assert client.request("POST", "/action", label, **headers)[0] == 403, headers
        assert client.request("POST", "/action", label, **{"Content-Type": "text/plain"})[0] == 403
        for body in ["{", "[]", *(client.encode("label", a) for a in ([2], [], [True], "y"))]:
            assert client.request("POST", "/action", body)[0] == 400, body
        assert client.request("GET", "/", Host=f"localhost:{client.port}")[0] == 200
    assert client.labels.empty and list(tmp_path.iterdir()) == [run]


def test_a_tab_that_is_out_of_date_labels_only_the_row_that_it_shows(run, tmp_path):
    with serve_in_thread(run) as first:
        second, third, fourth = (ReviewClient(first.url) for _ in range(3))
        assert first.send("label", [0]) == second.send("label", [1]) == 200
        assert third.send("undo") == fourth.send("label", None) == 409
        assert list_answers(tmp_path / "run-reviewed") == [[0], [1]]
        assert second.state["row"] == third.state["row"] == fourth.state["row"]
        with pytest.raises(tw.TellwhyError, match="Another review is writing"):
            tw.review(run, serve=True, port=0, browser=False)
    assert first.labels["label"].tolist() == ["yes"]


def test_a_label_that_cannot_be_written_leaves_the_row_on_the_page(run, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with serve_in_thread(run) as client:
        row = client.state["row"]
        with monkeypatch.context() as patched:
            patched.setattr("os.fsync", fail)
            assert client.send("label", [1]) == 507
        client.refresh()
        assert client.state["row"] == row and list_answers(tmp_path / "run-reviewed") == []


def test_a_review_resumes_after_a_torn_write_and_never_replaces_edited_answers(run, tmp_path):
    saved = tmp_path / "run-reviewed"
    with serve_in_thread(run) as client:
        client.label_rows(2)
    with (saved / "review.jsonl").open("a") as file:
        file.write('{"event": "label", "ind')
    with serve_in_thread(saved) as resumed:
        assert resumed.state["row"] == client.state["row"]
        resumed.label_rows(1)
    assert Run.open(saved).results["labelled"] == 3

    edited = (saved / "answers.csv").read_bytes() + b"my own line\n"
    (saved / "answers.csv").write_bytes(edited)
    with pytest.raises(tw.TellwhyError, match="did not write"):
        tw.review(run, saved, serve=True, port=0, browser=False)
    with serve_in_thread(run) as client:
        pass
    assert (saved / "answers.csv").read_bytes() == edited
    assert Run.open(tmp_path / "run-reviewed-2").results["labelled"] == 3
