"""Triton's config.pbtxt, of which only `max_batch_size` has an effect."""

from typing import NamedTuple

from google.protobuf.text_format import ParseError, Tokenizer

from primd.schemas.errors import InvalidArgument

_CLOSERS = {"{": "}", "[": "]", "<": ">"}


class Config(NamedTuple):
    max_batch: int | None
    ignored: list[str]  # the other fields


def read_config(content: bytes) -> Config:
    """By tokens, as a parser would need all of Triton's schema, of whichever release wrote it."""
    text = content.decode("utf-8-sig", "replace")
    if "\0" in text:
        raise InvalidArgument("config.pbtxt is not UTF-8 text; save it as that")
    tokens, max_batch, ignored = Tokenizer(text.splitlines()), None, []
    try:
        while not tokens.AtEnd():
            name = tokens.ConsumeIdentifier()
            tokens.TryConsume(":")
            if name != "max_batch_size":
                ignored.append(name)
                _skip_value(tokens)
            elif max_batch is not None:
                raise ParseError("max_batch_size is given twice")
            elif (max_batch := tokens.ConsumeInteger()) < 0:
                raise ParseError("max_batch_size cannot be negative")
            if not tokens.TryConsume(","):
                tokens.TryConsume(";")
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
        elif unclosed and tokens.token == unclosed[-1]:
            unclosed.pop()
        elif tokens.token in _CLOSERS.values():
            raise tokens.ParseError(f"this {tokens.token} closes nothing")  # type: ignore[arg-type]
        if tokens.token.startswith(("'", '"')):
            tokens.ConsumeByteString()
        else:
            tokens.NextToken()
        if not unclosed:
            return
