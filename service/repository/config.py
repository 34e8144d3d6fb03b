"""Triton's config.pbtxt, of which only `max_batch_size` has an effect."""

from typing import NamedTuple

from google.protobuf.text_format import ParseError, Tokenizer

from primd.schemas.errors import InvalidArgument
from primd.schemas.models import MAX_BATCH

_CLOSERS = {"{": "}", "[": "]", "<": ">"}


class Config(NamedTuple):
    max_batch: int | None
    ignored: list[str]  # the other fields


def read_config(content: bytes) -> Config:
    """By tokens, as a parser would need all of Triton's schema, of whichever release wrote it."""
    tokens, max_batch, ignored = (
        Tokenizer(content.decode("utf-8-sig", "replace").split("\n")),
        None,
        [],
    )
    try:
        while not tokens.AtEnd():
            name = tokens.ConsumeIdentifier()
            tokens.TryConsume(":")
            if name != "max_batch_size":
                ignored.append(name)
                _skip_value(tokens)
            elif not 0 <= (max_batch := tokens.ConsumeInteger()) <= MAX_BATCH:
                raise ParseError(f"max_batch_size is {max_batch}; give 0 to {MAX_BATCH}")
            _ = tokens.TryConsume(",") or tokens.TryConsume(";")
    except ParseError as error:
        raise InvalidArgument(f"config.pbtxt cannot be read: {str(error)[:200]}") from None
    return Config(max_batch, list(dict.fromkeys(ignored)))


def _skip_value(tokens: Tokenizer) -> None:
    unclosed: list[str] = []
    while True:
        if tokens.AtEnd():
            raise ParseError(f"it ends before {unclosed[-1] if unclosed else 'a value'}")
        if tokens.token in _CLOSERS:
            unclosed.append(_CLOSERS[tokens.token])
        elif tokens.token in _CLOSERS.values() and [tokens.token] != [unclosed and unclosed.pop()]:
            raise ParseError(f"a {tokens.token} closes nothing")
        if tokens.token.startswith(("'", '"')):
            tokens.ConsumeByteString()
        else:
            tokens.NextToken()
        if not unclosed:
            return
