"""Readers that look for words, with noise, so that a whole run takes no language model."""

import zlib

import numpy as np

import tellwhy as tw

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
REFUND_WORDS = ("money", "refund", "payment", "reimbursed")


class Words(tw.Reader):
    """Says the second answer if a text has one of the words, and otherwise the first."""

    def __init__(self, name, words=REFUND_WORDS, noise=1.0):
        self.name, self.words, self.noise, self.seen = name, words, noise, []

    def score(self, question, rows):
        self.seen += rows.texts
        return [[0, self.log_odds(text, self.words)] for text in rows.texts]

    def log_odds(self, text, words):
        jitter = np.random.default_rng(
            zlib.crc32((self.name + text).encode(errors="replace"))
        ).normal()
        return bool(words) * (10 * any(word in text for word in words) - 5) + self.noise * jitter


def ask(data, question="Is the customer asking for a refund?", *answers, **options):
    return tw.ask(data, question, *answers, **{"readers": [Words("a"), Words("b")]} | options)
