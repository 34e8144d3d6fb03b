"""Who may do what: the API key everything, and the inference key only calls."""

import hmac

from primd.schemas.errors import Forbidden, Unauthorized
from primd.service.settings import Settings, key_bytes


class Keys:
    def __init__(self, settings: Settings) -> None:
        self._api, self._inference = key_bytes(settings.api_key), key_bytes(settings.inference_key)
        self.are_required = bool(settings.api_key)

    def check(self, authorization: str, *, is_inference: bool) -> None:
        """`authorization` is the header. `is_inference` says that either key will do."""
        scheme, _, text = authorization.partition(" ")
        # Stripped as bytes: read as Latin-1, the end of a character in UTF-8 can pass for a space.
        key = text.encode("latin-1").strip() if scheme.lower() == "bearer" else b""
        if key and hmac.compare_digest(key, self._api):
            return
        if not (key and hmac.compare_digest(key, self._inference)):
            raise Unauthorized("the API key is missing or wrong; send Authorization: Bearer KEY")
        if not is_inference:
            raise Forbidden("this key can only call models and stored primitives; use the API key")
