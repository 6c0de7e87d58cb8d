"""What the highlighting benchmarks compare against: pyhighlights 0.14."""

import functools
import logging
import warnings
from collections import Counter
from pathlib import Path

import torch
from torch import nn

VOCABULARY = 10_000  # pyhighlights' own


def word_numbers(texts):
    counts = Counter(word for text in texts for word in text.lower().split())
    return {word: number for number, (word, _) in enumerate(counts.most_common(VOCABULARY - 2), 2)}


@functools.cache
def _registry():
    import pyhighlights
    from cinnamon.registry import Registry

    Registry.build(directory=Path(pyhighlights.__file__).parent)
    return Registry


class Peer:
    """One of pyhighlights' stock models, such as GRU_MCD, trained by Lightning."""

    def __init__(self, key, texts, labels, keep=0.15):
        from pyhighlights.components import data
        from pyhighlights.configurations import keys
        from pyhighlights.utility.losses import SparsityPenalty

        torch.manual_seed(0)
        self.data, self.classes = data, sorted(set(labels))
        self.model = _registry().from_key(getattr(keys, key))
        tokenizer = data.VocabularyTokenizer(word_numbers(texts))
        for name, module in list(self.model.named_modules()):
            if isinstance(module, SparsityPenalty):
                module.threshold = keep
            if name.startswith("predictor.") and isinstance(module, nn.Linear):
                self.model.set_submodule(name, nn.Linear(module.in_features, len(self.classes)))
        self.collate = data.HighlightCollator(tokenizer)
        self.training = self._loader(texts, labels, shuffle=True)

    def _loader(self, texts, labels, shuffle=False):
        examples = [
            self.data.HighlightExample(row, text.lower().split(), self.classes.index(label))
            for row, (text, label) in enumerate(zip(texts, labels, strict=True))
        ]
        return torch.utils.data.DataLoader(examples, 32, shuffle, collate_fn=self.collate)

    def fit(self, epochs=1):
        import lightning

        logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
        quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
        with warnings.catch_warnings(action="ignore"):
            trainer = lightning.Trainer(
                max_epochs=epochs, accelerator="cpu", **dict.fromkeys(quiet, False)
            )
            trainer.fit(self.model, self.training)
