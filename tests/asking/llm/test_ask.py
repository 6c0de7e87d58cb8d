import json

import numpy as np
import pandas as pd
import pytest
import tomlkit

import tellwhy as tw
from tellwhy.asking.aggregation import add_counts
from tellwhy.asking.annotations import LabelSource
from tellwhy.asking.run_storage import load_ask_run
from tellwhy.cli import main
from tellwhy.io.runs import Run
from tellwhy.workflows.demo import QUESTION, tickets
from tests.asking.words import REFUND_WORDS
from tests.llm_server import MockLLMServer, build_completion, get_text

TICKETS = tickets(400).drop_duplicates("text", ignore_index=True)[:250]
API_KEY = "sk-test-0123456789abcdef"


def find_refund(text, question=None):
    words = [word for word in REFUND_WORDS if word in text]
    return ("yes", words[0].upper()) if words else ("no", text[:5])


def ask(server, data, question=QUESTION, **options):
    return tw.ask(data, question, llm="model-1", llm_url=server.url, **options)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """The command's run directory, its answers, and its server, which is still listening."""
    directory = tmp_path_factory.mktemp("llm")
    tw.write(TICKETS, directory / "tickets.csv")
    with MockLLMServer(find_refund) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", API_KEY)
        patch.setenv("TELLWHY_CACHE", str(directory / "cache"))
        arguments = ["ask", str(directory / "tickets.csv"), "--question", QUESTION]
        arguments += ["--llm", "model-1", "--llm-url", server.url, "--out", str(directory / "run")]
        assert main(arguments) == 0
        yield directory / "run", pd.read_csv(directory / "run" / "answers.csv"), server


def test_the_answers_match_the_llm_at_a_fraction_of_its_requests(finished_run):
    run, table, server = finished_run
    results = json.loads((run / "results.json").read_text())
    expected = [find_refund(text)[0] for text in table["text"]]
    assert (table["prediction"] == expected).mean() >= 0.95
    by_llm = table[table["answered_by"] == "llm"]
    assert set(by_llm["text"]) == set(map(get_text, server.requests))
    assert len(by_llm) == results["llm"]["request_count"] == len(server.requests) < 0.7 * len(table)
    assert set(table["answered_by"]) == {"llm", "small model"}
    assert set(by_llm["probability"]) == {0.9}
    assert set(by_llm["evidence"][by_llm["prediction"] == "yes"]) <= set(REFUND_WORDS)
    assert results["llm"]["guarantee"]["met"] and results["verdict"] == "unverified"
    page = (run / "report.html").read_text()
    assert "Agreement with the LLM" in page and "is not accuracy" in page


def test_the_key_is_in_no_file_and_opening_the_run_sends_nothing(finished_run, tmp_path):
    run, table, server = finished_run
    request_count = len(server.requests)
    assert (tw.predict(run, TICKETS["text"])["prediction"] == table["prediction"]).mean() > 0.95
    assert main(["report", str(run), "--out", str(tmp_path / "report.html")]) == 0
    assert len(server.requests) == request_count
    assert server.authorizations == {f"Bearer {API_KEY}"}
    files = [path for path in run.parent.rglob("*") if path.is_file()]
    assert not [path for path in files if API_KEY.encode() in path.read_bytes()]


def test_a_repeated_command_takes_every_reply_from_the_cache(finished_run, monkeypatch):
    run, table, server = finished_run
    monkeypatch.setenv("TELLWHY_CACHE", str(run.parent / "cache"))
    repeated = ask(server, TICKETS, llm_concurrency=3)
    summary = repeated.attrs["results"]["llm"]
    assert (summary["request_count"], summary["cached_count"]) == (0, len(server.requests))
    assert repeated["prediction"].tolist() == table["prediction"].tolist()


def test_a_label_outranks_the_llm_whose_other_answers_survive_learning(finished_run, tmp_path):
    run, table, _ = finished_run
    by_llm = np.flatnonzero(table["answered_by"] == "llm")
    labelled, others = by_llm[:-30], by_llm[-30:]
    labels = pd.DataFrame({"text": table["text"][labelled], "label": "yes"})
    learned = tw.learn(run, labels, out=tmp_path / "learned")
    assert set(learned["answered_by"][labelled]) == {"person"}
    assert set(learned["prediction"][labelled]) == {"yes"}
    for column in ("prediction", "probability", "evidence", "answered_by"):
        assert learned[column][others].tolist() == table[column][others].fillna("").tolist()
    is_student = table["answered_by"] == "small model"
    assert not np.allclose(learned["probability"][is_student], table["probability"][is_student])


def test_the_guarantee_ends_when_labels_change_an_answer_of_the_small_model(finished_run):
    ask_run = load_ask_run(Run.open(finished_run[0]))
    state, dataset = ask_run.questions[None], ask_run.dataset
    state.annotations.labels[0], state.annotations.sources[0] = 1, LabelSource.REQUESTED
    assert add_counts(state, dataset, None).llm.guarantee.met
    index = np.flatnonzero(~state.llm_answered)[-1]
    state.model_probabilities[index] = 1 - state.model_probabilities[index]
    results = add_counts(state, dataset, None)
    assert results.llm.guarantee is None
    assert "llm agreement" not in [check.name for check in results.checks]


def test_failures_and_invented_quotes_are_counted_and_the_budget_is_kept(capsys):
    def intercept(body):
        return len(get_text(body)) % 4 == 0 and (200, build_completion(None, refusal="No."))

    with MockLLMServer(lambda *_: ("yes", "an invention"), intercept=intercept) as server:
        table = ask(server, TICKETS[:50], llm_budget=20)
    results, by_llm = table.attrs["results"], table[table["answered_by"] == "llm"]
    assert len(server.requests) == 20 and "at most 20 requests" in capsys.readouterr().err
    assert 0 < results["llm"]["failures"]["refused"] == 20 - len(by_llm)
    assert results["llm"]["missing_quote_count"] == len(by_llm)
    assert set(by_llm["evidence"]) == {""} and table["prediction"].notna().all()
    assert results["verdict"] == "doubtful" and not results["llm"]["guarantee"]["met"]
    assert "--llm-budget" in results["summary"]


@pytest.mark.parametrize("api", ["chat", "systemone"])
def test_tags_columns_and_duplicates_share_a_request(api, tmp_path):
    rows = pd.DataFrame({"subject": ["Parcel", "Bill", "Parcel", ""]})
    rows["body"] = ["<p>It is <b>late</b> again</p>", "The price rose", "", ""]
    rows.loc[2, "body"] = rows.loc[0, "body"]

    def get_answer(text, question):
        word = "late" if "late" in question else "price"
        return ("yes", word) if word in text else "no"

    options = {"tags": ["late", "price"], "text": ["subject", "body"], "llm_api": api}
    with MockLLMServer(get_answer) as server:
        table = ask(server, rows, "Does it mention {tag}?", out=tmp_path / "run", **options)
    assert table.attrs["results"]["llm"]["request_count"] == len(server.requests) == 2
    assert "subject: Parcel\n\nbody: It is late again" in map(get_text, server.requests)
    assert table["late_prediction"][:3].tolist() == ["yes", "no", "yes"]
    assert table["price_prediction"][:3].tolist() == ["no", "yes", "no"]
    assert "late" in table["late_evidence"][0] and pd.isna(table["late_prediction"][3])
    assert len(tw.predict(tmp_path / "run", rows)) == 4


def test_a_codebook_and_its_labels_carry_over_to_a_new_file_without_ending_the_guarantee(tmp_path):
    texts = TICKETS["text"].tolist()
    example = next(text for text in texts[:20] if find_refund(text)[0] == "no")
    entry = {"text": QUESTION, "exclusions": ["store credit"], "examples": [example, "Pay me back"]}
    (tmp_path / "codebook.toml").write_text(tomlkit.dumps({"questions": [entry]}))
    with MockLLMServer(find_refund) as server:
        options = {"codebook": tmp_path / "codebook.toml", "out": tmp_path / "run"}
        first = ask(server, texts[:60], None, llm_budget=30, **options)
        local = tw.ask(texts[60:70], from_run=tmp_path / "run")
        assert len(server.requests) == 30 and set(local["answered_by"]) == {"small model"}
        second = ask(server, [example, *texts[60:70]], None, from_run=tmp_path / "run")
    assert len(server.requests) == 40
    for body in (server.requests[0], server.requests[-1]):
        assert all(part in body["messages"][0]["content"] for part in ("store credit", "Pay me"))
    assert second["answered_by"].tolist() == ["person"] + ["llm"] * 10
    for table in (first, second):
        assert table.set_index("text").loc[example, "prediction"] == "yes"
        assert table.attrs["results"]["llm"]["guarantee"]


def test_a_model_that_never_answers_stops_the_run_early():
    server = MockLLMServer(
        intercept=lambda body: (200, build_completion("", finish_reason="length"))
    )
    with server, pytest.raises(tw.TellwhyError, match="raise --llm-max-tokens"):
        ask(server, TICKETS[:50])
    assert len(server.requests) <= 32
