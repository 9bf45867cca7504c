"""A WSGI application that answers from a table, which it loads when it is imported."""

import os
from collections.abc import Callable

TABLE = os.urandom(int(os.environ.get("TABLE_MIB", "1")) << 20)


def application(
    environ: dict[str, object], respond: Callable[[str, list[tuple[str, str]]], object]
) -> list[bytes]:
    at = hash(environ["REMOTE_PORT"]) % (len(TABLE) - 100)
    respond("200 OK", [("Content-Length", "100")])
    return [TABLE[at : at + 100]]
