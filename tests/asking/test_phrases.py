import numpy as np

from tellwhy.asking import phrases


def test_the_phrase_closest_to_the_whole_answer_is_chosen():
    def answer(texts):
        p = np.array(
            [0.9 if "superb" in text else 0.6 if "fine" in text else 0.4 for text in texts]
        )
        return np.stack([1 - p, p], 1)

    texts = ["We came late, it was fine. A superb dish! Then we left.", "", "one"]
    found = phrases.select(texts, answer(texts), answer, keep=0.25)
    assert [[text[a:b] for a, b in spans] for text, spans in zip(texts, found, strict=True)] == [
        ["A superb dish!"],
        [],
        ["one"],
    ]


def test_a_handle_or_a_link_is_never_the_evidence():
    texts = ["@shop, thanks a lot! https://t.co/x", "@shop !"]

    def answer(pieces):
        return np.array([[0.6, 0.4] if "thanks" in piece else [1, 0] for piece in pieces])

    assert phrases.select(texts, np.array([[1, 0]] * 2), answer, 0.9) == [[(7, 20)], []]
