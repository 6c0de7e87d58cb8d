"""Epochs beside pyhighlights, in float32."""

from unittest import mock

import numpy as np

import tellwhy as tw
from benchmarks.highlight_peers import VOCABULARY, Peer
from benchmarks.tasks import arguments, header, row, timed
from tellwhy.highlighting import GRUEncoder
from tellwhy.highlighting.encoders import gru, recurrence

AS_PEER = {"preset": "paper", "batch_size": 32, "epochs": 1}
PEER_GRU = GRUEncoder(width=128, units=128, vocabulary=VOCABULARY)
IMDB = "probes/imdb.jsonl"


def cut(path, rows=None):
    frame = tw.read(path, limit=rows)
    return [" ".join(text.split()[:256]) for text in frame["text"]], frame["label"].tolist()


def peer(data):
    header("One epoch", "Rows", "pyhighlights, s", "tellwhy, s", "Ratio")
    hate, tweets = (f"rationales/{name}/train.jsonl" for name in ("hatexplain", "tweets"))
    few = cut(data / tweets, 40)
    Peer("GRU_MCD", *few).fit(), tw.MCD(**AS_PEER).fit(*few)  # imports and first calls
    for title, key, method, encoder, path, rows in [
        ("MCD, GRU, hatexplain", "GRU_MCD", tw.MCD, PEER_GRU, hate, 1000),
        ("FR, GRU, hatexplain", "GRU_FR", tw.FR, PEER_GRU, hate, 1000),
        ("MCD, GRU, imdb", "GRU_MCD", tw.MCD, PEER_GRU, IMDB, 142),
    ]:
        texts, labels = cut(data / path, rows)
        model, ours = timed(method(encoder=encoder, **AS_PEER).fit, texts, labels)
        trained = np.setdiff1d(range(rows), model.validation_rows_)
        same = [texts[n] for n in trained], [labels[n] for n in trained]
        other = Peer(key, *same)
        theirs = timed(other.fit)[1]
        row(title, len(trained), f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}x")


def ablation(data):
    """One epoch with the hand-written recurrence, and with `nn.GRU` on packed sequences."""
    method = tw.MCD(encoder="gru", warm_start=0, epochs=1, batch_size=15)
    few = cut(data / IMDB, 50)
    ours = min(timed(method.fit, *few)[1] for _ in range(2))
    with mock.patch.object(gru, "run_gru", recurrence.run_packed):
        print(f"Without the recurrence: {timed(method.fit, *few)[1] / ours:.1f}x the time")


TABLES = {table.__name__: table for table in (peer, ablation)}

if __name__ == "__main__":
    args = arguments(__doc__, tables=list(TABLES))
    for name in args.tables:
        TABLES[name](args.data)
        print()
