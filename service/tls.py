"""The server's certificate and key."""

import ssl
from typing import NoReturn

from primd.service.settings import Settings


def context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    key = settings.tls_key or settings.tls_cert

    def refuse_password() -> NoReturn:  # or OpenSSL would ask at the terminal
        raise ValueError(f"the key in {key} is encrypted; decrypt it with `openssl pkey`")

    made = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        made.load_cert_chain(settings.tls_cert, key, refuse_password)
    except ssl.SSLError as error:
        fault = (
            f"{key} is not the key of the certificate in {settings.tls_cert}"
            if "MISMATCH" in str(error.reason)
            else f"TLS needs a certificate in {settings.tls_cert} and a key in {key}, both in PEM"
        )
        raise ValueError(f"{fault}; check --tls-cert and --tls-key") from None
    return made
