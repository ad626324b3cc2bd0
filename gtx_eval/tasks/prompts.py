"""A language model's prompt: its template, and its tokens with the location of the context."""

import re
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from transformers import PreTrainedTokenizerBase

from hub_datasets.errors import InvalidInputError

NO_ANSWER = "unanswerable"
_CHAT_TEMPLATE = "Context: {context}\n\nQuestion: {question}\n\nAnswer with a few words from the context."
_COMPLETION_TEMPLATE = "Context: {context}\nQuestion: {question}\nAnswer:"
_ENCODER_DECODER_TEMPLATE = "question: {question} context: {context}"
_ABSTENTION_INSTRUCTION = f'If the context has no answer, reply "{NO_ANSWER}".\n\n'
_FIELD_NAMES = ("context", "question")
# Private-use characters mark the fields while the chat template is applied, so that it never reads the data.
_MARKERS = {name: f"\U000f0000{name}\U000f0001" for name in _FIELD_NAMES}
_MARKER_PATTERN = re.compile("\U000f0000(context|question)\U000f0001")
# Some chat templates insert today's date, which would change the answers from day to day.
_FIXED_DATE_MACRO = (
    "{% macro strftime_now(format) %}{{ format | replace('%Y', '2025') | replace('%m', '01') | replace('%d', '01')"
    " | replace('%B', 'January') | replace('%b', 'Jan') }}{% endmacro %}"
)


def make_default_template(*, is_chat_model: bool, is_encoder_decoder: bool, may_abstain: bool) -> str:
    """Return the template that applies without `--prompt`. With `may_abstain`, it allows the reply `NO_ANSWER`."""
    if is_chat_model:
        template = _CHAT_TEMPLATE
    else:
        template = _ENCODER_DECODER_TEMPLATE if is_encoder_decoder else _COMPLETION_TEMPLATE
    return _ABSTENTION_INSTRUCTION + template if may_abstain else template


def validate_template(template: str) -> None:
    """Raise `InvalidInputError` unless `template` has `{context}` once, `{question}`, and no other field."""
    expected = "prompt (--prompt) must contain {context} once and {question}, with other braces doubled"
    try:
        fields = [field[1:] for field in string.Formatter().parse(template) if field[1] is not None]
    except ValueError as error:
        raise InvalidInputError(f"{expected}, got {template!r}: {error}") from error
    names = [name for name, format_spec, conversion in fields if not format_spec and not conversion]
    if len(names) < len(fields) or set(names) != set(_FIELD_NAMES) or names.count("context") != 1:
        raise InvalidInputError(f"{expected}, got {template!r}")


@dataclass(frozen=True, kw_only=True)
class EncodedPrompt:
    """The tokens of one complete prompt.

    Attributes:
        input_ids: The ids of all its tokens.
        context_start: The position of the first token that overlaps the context.
        offsets: The (tokens, 2) character spans, within the context, of that token and the others that overlap it.
    """

    input_ids: NDArray[np.int64]
    context_start: int
    offsets: NDArray[np.int64]

    def select_window(self, context_slice: slice) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Return the ids of the prompt with a part of the context's tokens, and which of them are the context's."""
        before, context, after = np.split(self.input_ids, [self.context_start, self.context_start + len(self.offsets)])
        segments = [before, context[context_slice], after]
        return np.concatenate(segments), np.repeat([False, True, False], [len(segment) for segment in segments])


class _Token(NamedTuple):
    id: int
    start: int
    end: int


class PromptEncoder:
    """Fills a template, within the tokenizer's chat template if it has one, and tokenizes the whole text.

    Raises:
        InvalidInputError: The chat template does not reproduce the user's message once.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, template: str) -> None:
        self._tokenizer = tokenizer
        self._special_tokens = {
            token_id: token.content for token_id, token in tokenizer.added_tokens_decoder.items() if token.special
        }
        text = template.format_map(_MARKERS)
        if tokenizer.chat_template:
            messages = [{"role": "user", "content": text}]
            text = str(
                tokenizer.apply_chat_template(
                    messages,
                    tokenize=False,
                    add_generation_prompt=True,
                    enable_thinking=False,
                    chat_template=_FIXED_DATE_MACRO + tokenizer.get_chat_template(),
                )
            )
        # Literal text and field names alternate.
        self._parts = _MARKER_PATTERN.split(text)
        context_count = self._parts[1::2].count("context")
        if context_count != 1:
            raise InvalidInputError(
                f"the chat template of {tokenizer.name_or_path} must hold the context once, got {context_count} times"
            )

    def encode(self, fields: Mapping[str, str]) -> EncodedPrompt:
        """Tokenize the prompt of one `context` and `question`. A special token's string in either stays text."""
        pieces = [fields[part] or "" if position % 2 else part for position, part in enumerate(self._parts)]
        bounds = np.cumsum([0, *map(len, pieces)]).tolist()
        field_spans = [(bounds[position], bounds[position + 1]) for position in range(1, len(pieces), 2)]
        text = "".join(pieces)
        tokens: list[_Token] = []
        for token in self._tokenize(text, 0, len(text), add_special_tokens=not self._tokenizer.chat_template):
            is_in_field = any(token.start < end and start < token.end for start, end in field_spans)
            tokens += self._escape_token(text, token) if is_in_field else [token]
        token_ids, starts, ends = np.array(tokens, np.int64).reshape(-1, 3).T

        context_start, context_end = field_spans[self._parts[1::2].index("context")]
        overlapping = np.flatnonzero((starts < context_end) & (context_start < ends))
        positions = slice(overlapping[0], overlapping[-1] + 1) if len(overlapping) else slice(0, 0)
        offsets = np.column_stack([starts, ends])[positions].clip(context_start, context_end) - context_start
        return EncodedPrompt(input_ids=token_ids, context_start=int(positions.start), offsets=offsets)

    def _tokenize(self, text: str, start: int, end: int, *, add_special_tokens: bool = False) -> list[_Token]:
        encoding = self._tokenizer(text[start:end], add_special_tokens=add_special_tokens, verbose=False).encodings[0]
        return [
            _Token(token_id, start + token_start, start + token_end)
            for token_id, (token_start, token_end) in zip(encoding.ids, encoding.offsets, strict=True)
        ]

    def _escape_token(self, text: str, token: _Token) -> Iterator[_Token]:
        """Yield ordinary tokens in place of a special one, by tokenizing its string in two parts.

        `split_special_tokens=True` would also split the template's, and misses those of a Unigram vocabulary.
        """
        content = self._special_tokens.get(token.id, "")
        content_start = text.find(content, token.start, token.end)
        # An unknown character also has a special token, whose string it does not contain.
        if len(content) < 2 or content_start < 0:
            yield token
            return
        for start, end in ((token.start, content_start + 1), (content_start + 1, token.end)):
            for part in self._tokenize(text, start, end):
                yield from self._escape_token(text, part)
