"""A pretrained model's own tokenizer, kept as the JSON that describes it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from gatewise.errors import GatewiseError, needing_extra
from gatewise.stored import Stored


@dataclass(frozen=True)
class Subwords(Stored):
    json: str

    def __call__(self, text: str) -> list[str]:
        return self.names(self._encode(text, add_special_tokens=False).ids)

    @property
    def size(self) -> int:
        """Its own tokens. A model need have no embedding for markers that were added later."""
        return self._tokenizer.get_vocab_size(with_added_tokens=False)

    def names(self, numbers: Iterable[int]) -> list[str]:
        """The token that each number stands for, or "" for none."""
        return [self._tokenizer.id_to_token(number) or "" for number in numbers]

    @cached_property
    def _encode(self) -> Callable[..., Any]:
        """The model's markers, padding and length limit belong to its transformer, so all go."""
        tokenizer = self._tokenizer
        if not hasattr(tokenizer, "no_padding"):
            return partial(
                tokenizer.encode, encode_special_tokens=True, padding=None, truncation=None
            )
        # Before tokenizers 1.0, they are settings of the tokenizer and not of the call.
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        return tokenizer.encode

    @cached_property
    def _tokenizer(self) -> Any:
        with needing_extra("text", "A pretrained model's tokenizer"):
            from tokenizers import Tokenizer
        try:
            tokenizer = Tokenizer.from_str(self.json)
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as why:  # which is all that it raises before 1.0
            raise GatewiseError(f"--vectors: the tokenizer cannot be read ({why}).") from None
