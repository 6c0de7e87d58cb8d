"""GloVe and word2vec text files."""

import gzip
from collections.abc import Container
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tellwhy.core.errors import TellwhyError, first_line, require

# These files put frequent words first, and new texts will hold words that training did not.
_ALWAYS_KEPT = 50_000


def read_vectors(file: str, corpus_words: Container[str]) -> tuple[list[str], Tensor]:
    """Case-folded words and their vectors: the file's first ones, and all that are wanted."""
    path = Path(file).expanduser()
    require(path.is_file(), f"There is no file {path}. Give --vectors a GloVe or word2vec file.")
    vectors: dict[str, np.ndarray] = {}
    width = number = 0
    try:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as lines:
            for number, line in enumerate(lines, 1):
                word, _, rest = line.rstrip().partition(" ")
                is_header = number == 1 and word.isdigit() and rest.isdigit()
                if is_header or not line.strip():
                    continue
                word = word.casefold()
                if word in vectors or (len(vectors) >= _ALWAYS_KEPT and word not in corpus_words):
                    continue
                numbers = rest.split(" ")
                width = width or len(numbers)
                if len(numbers) > width:  # a phrase with spaces, which no word can equal
                    continue
                vectors[word] = np.array(numbers, dtype=np.float32)
                if len(numbers) < width or not np.isfinite(vectors[word]).all():
                    raise ValueError(f"it needs {width} finite numbers")
    except (ValueError, OSError, EOFError) as error:
        raise TellwhyError(
            f"Line {max(number, 1)} of {path} is not a word and its vector ({first_line(error)}). "
            "Give --vectors a GloVe or word2vec file in text form."
        ) from error
    require(
        any(word in corpus_words for word in vectors),
        f"{path} has no vector for any word of the texts. Choose a file in their language.",
    )
    return list(vectors), torch.from_numpy(np.stack(list(vectors.values())))
