"""The one place where an exception becomes a reply."""

import logging

from partita.api import MAX_FILE
from partita.api.protocol import UnsupportedProtocol
from partita.api.replies import Error
from partita.core import access, errors
from partita.ledger.store.database import StoreError

MAX_BODY = 8 * 2**20

log = logging.getLogger(__name__)


class TooLarge(errors.Rejected):
    code = "too_large"

    def __init__(self) -> None:
        super().__init__(f"A body may have at most {MAX_BODY >> 20} MiB, and a bitstream {MAX_FILE >> 20} MiB.")


# Any other rejection conflicts with the present state.
_STATUSES = {
    errors.Invalid.code: 400,
    UnsupportedProtocol.code: 400,
    access.Unauthorized.code: 401,
    access.Forbidden.code: 403,
    errors.NotFound.code: 404,
    TooLarge.code: 413,
    errors.TooComplex.code: 422,
    errors.Interrupted.code: 503,
    errors.Overloaded.code: 503,
}


def as_reply(error: Exception) -> tuple[int, Error]:
    if isinstance(error, errors.Rejected):
        reasons = error.reasons if isinstance(error, errors.NoCapacity) else None
        models = error.models if isinstance(error, errors.UnknownModels) else None
        return _STATUSES.get(error.code, 409), Error(error.code, str(error), reasons, models)
    if isinstance(error, StoreError):
        return 503, Error("unavailable", f"The server {error}. A claim can safely be repeated under the same name.")
    log.error("a request failed", exc_info=error)
    return 500, Error("internal", "The server met a fault of its own, and has logged it.")
