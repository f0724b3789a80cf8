"""What fails now. Each cause is logged once."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from partita.kubernetes.api import ApiError
from partita.ledger.store.database import StoreError

log = logging.getLogger(__name__)


class Troubles:
    def __init__(self) -> None:
        self.causes: dict[Hashable, str] = {}
        self._counts: Counter[str] = Counter()

    @contextmanager
    def noted(self, work: Hashable) -> Iterator[None]:
        """No error gets out. The work's trouble lasts until it next ends well."""
        try:
            yield
        except Exception as error:
            cause = str(error) or type(error).__name__
            # A conflict is how replicas take turns, and the ledger logs its own outages.
            is_routine = isinstance(error, StoreError) or (isinstance(error, ApiError) and error.status in (409, 410))
            if not (self._counts[cause] or is_routine):
                trace = None if isinstance(error, ApiError) else error
                log.warning("%s failed, and is tried again: %s", work, cause, exc_info=trace)
            self.end(work)
            self.causes[work] = cause
            self._counts[cause] += 1
        else:
            self.end(work)

    def end(self, work: Hashable) -> None:
        if (cause := self.causes.pop(work, None)) is not None:
            self._counts[cause] -= 1
            if not self._counts[cause]:
                del self._counts[cause]
