"""Control tokens, such as `</s>`, come from a prompt. In a row the same characters are text."""

import copy
import json
import re
from collections.abc import Collection
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

_ESCAPE, _NAME = "\U0010fffb", "\U0010fffc"  # characters for private use


class Controls:
    """`escape` a row, put it in a prompt, `settle` the whole, and give that to `tokenizer`."""

    def __init__(self, tokenizer: Any) -> None:
        self._original, template = tokenizer, str(tokenizer.chat_template)
        # A thinking model's <think> steers it, though its tokenizer does not call it special.
        self._names = {
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if token.special or (token.content.startswith("<") and token.content in template)
            if len(token.content) > 1
        }
        longest_first = sorted(self._names, key=len, reverse=True)
        self._any = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def found_in(self, text: str) -> list[str]:
        return self._any.findall(text)

    def escape(self, text: str, but: Collection[str] = ()) -> str:
        return self._any.sub(
            lambda match: match[0] if match[0] in but else _ESCAPE.join(match[0]), text
        )

    def settle(self, text: str) -> str:
        """Escaped names as they were written, and the others as `tokenizer` knows them."""
        named = self._any.sub(lambda match: _NAME + match[0], text)
        return named.replace(_ESCAPE, "")

    @cached_property
    def tokenizer(self) -> Any:
        """A copy in which control tokens have their ids under names that no text holds.

        `split_special_tokens` would split the prompt's too, and T5's vocabulary would still match.
        """

        def renamed(name: str) -> str:
            return _NAME + name if name in self._names else name

        serialized = json.loads(self._original.backend_tokenizer.to_str())
        for token in serialized["added_tokens"]:
            token["content"] = renamed(token["content"])
        model = serialized["model"]
        if model["type"] == "Unigram":
            model["vocab"] = [[renamed(name), score] for name, score in model["vocab"]]
        else:
            model["vocab"] = {renamed(name): token_id for name, token_id in model["vocab"].items()}
            model["unk_token"] = renamed(model["unk_token"])
            model["merges"] = [
                pair
                for pair in model.get("merges", ())
                if self._names.isdisjoint([*pair, "".join(pair)])
            ]
        literal = copy.copy(self._original)
        literal._tokenizer = Tokenizer.from_str(json.dumps(serialized))
        return literal
