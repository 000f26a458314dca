"""A pretrained model's own tokenizer, kept as the JSON that describes it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gatewise.errors import GatewiseError, needing_extra
from gatewise.stored import Stored


@dataclass(frozen=True)
class Subwords(Stored):
    json: str

    def __call__(self, text: str) -> list[str]:
        # The model's markers, padding and length limit belong to its transformer.
        encoding = self._tokenizer.encode(
            text,
            add_special_tokens=False,
            encode_special_tokens=True,
            padding=None,
            truncation=None,
        )
        return self._tokenizer.decode_tokens(encoding)

    def names(self, numbers: Iterable[int]) -> list[str]:
        """The token that each number stands for, or "" for none."""
        return ["".join(self._tokenizer.decode_tokens([number])) for number in numbers]

    @cached_property
    def _tokenizer(self) -> Any:
        with needing_extra("text", "A pretrained model's tokenizer"):
            from tokenizers import Tokenizer
        try:
            return Tokenizer.from_str(self.json).compile()
        except ValueError as why:
            raise GatewiseError(f"--vectors: the tokenizer cannot be read ({why}).") from None
