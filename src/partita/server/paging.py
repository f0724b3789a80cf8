"""Lists in pages. A cursor is the last item's key, so a page stays right while the list changes."""

import base64
from collections.abc import Callable, Iterable
from typing import Annotated, TypeVar

from msgspec import Meta, json

from partita.api.replies import Page
from partita.core.errors import Invalid
from partita.server.routing import Query

K = TypeVar("K")
S = TypeVar("S")
T = TypeVar("T")

MOST_IN_A_PAGE = 1000
# Then a page ends however short it is, so that a filter which little passes does not stall the server.
MOST_LOOKED_AT = 20_000


class Paged(Query, frozen=True):
    limit: Annotated[int, Meta(ge=1, description=f"A page has at most {MOST_IN_A_PAGE} items.")] = 200
    after: Annotated[str, Meta(description="The `next` of the page before.")] | None = None

    @property
    def size(self) -> int:
        return min(self.limit, MOST_IN_A_PAGE)

    def cursor(self, key_type: type[K]) -> K | None:
        if not self.after:
            return None
        try:
            return json.decode(base64.urlsafe_b64decode(self.after + "=="), type=key_type)
        except ValueError:
            raise Invalid("this is not a cursor that this list gave out", ("after",)) from None

    def page(self, keyed: Iterable[tuple[object, S | None]], view: Callable[[S], T]) -> Page[T]:
        """`keyed` starts after the cursor, in the order of its keys. It has None for what a filter leaves out."""
        items: list[T] = []
        last = None
        for looked_at, (key, item) in enumerate(keyed):
            if looked_at == MOST_LOOKED_AT or (item is not None and len(items) == self.size):
                return Page(items, base64.urlsafe_b64encode(json.encode(last)).decode().rstrip("="))
            last = key
            if item is not None:
                items.append(view(item))
        return Page(items)
