"""Quick settings for the workflows, on tiny random models."""

import tellwhy as tw

REVIEWS = tw.toy_corpus(160)
ANSWERS = ["negative", "positive"]
QUESTION = "Is this review negative or positive?"
TEMPLATE = f"{{text}}\n{QUESTION}\nAnswer: {{answer}}"
PROMPT = tw.Prompt(TEMPLATE, ANSWERS)
REAL_MODEL = "google/flan-t5-small"


def highlighter(**settings):
    encoder = tw.GRUEncoder(width=8, units=8)
    return tw.MCD(**{"encoder": encoder, "epochs": 1, "warm_start": 0, "keep": 0.1} | settings)
