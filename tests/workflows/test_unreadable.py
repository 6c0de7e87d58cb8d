import pandas as pd
import pytest

import tellwhy as tw
from tests import tiny
from tests.workflows.small import PROMPT, REVIEWS, highlighter

FOREIGN = pd.DataFrame({"text": ["这家餐厅的汤很难喝"], "label": ["negative"]})
ROWS = pd.concat([REVIEWS[["text", "label"]][:40], FOREIGN], ignore_index=True)


@pytest.fixture(scope="module")
def latin(tmp_path_factory):
    return tiny.write((tiny.model("bert")[0], tiny.latin_tokenizer()), tmp_path_factory.mktemp("m"))


@pytest.mark.parametrize("kind", ["probe", "highlight"])
def test_one_unreadable_row_gets_no_answer_and_stops_nothing(kind, latin, tmp_path):
    if kind == "probe":
        tw.probe(ROWS, PROMPT, model=latin, out=tmp_path)
    else:
        tw.highlight(ROWS[:30], test=ROWS[30:], method=highlighter(encoder=latin), out=tmp_path)
    found = tw.predict(tmp_path, ROWS)
    assert found["prediction"].isna().tolist() == [False] * 40 + [True]
    assert tw.evaluate(tmp_path, ROWS)["accuracy"] == tw.evaluate(tmp_path, ROWS[:40])["accuracy"]
