"""Programs that only some machines have."""

import os

import pytest


def require_peer(is_present, reason):
    """Skips the test without it, unless REQUIRE_PEERS is set, as in CI."""
    if not is_present:
        (pytest.fail if os.environ.get("REQUIRE_PEERS") else pytest.skip)(reason)
