"""Lists in pages. A cursor is the last item's key, so a page stays right while the list changes."""

import base64
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Annotated, TypeVar

from msgspec import Meta, json

from partita.api.replies import Page
from partita.core.errors import Invalid
from partita.server.routing import Query

K = TypeVar("K")
S = TypeVar("S")
T = TypeVar("T")

MOST_IN_A_PAGE = 1000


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

    def page(self, keyed: Iterable[tuple[object, S]], view: Callable[[S], T]) -> Page[T]:
        """`keyed` starts after the cursor, in the order of its keys."""
        items = list(islice(keyed, self.size + 1))
        cursor = None
        if len(items) > self.size:
            items.pop()
            cursor = base64.urlsafe_b64encode(json.encode(items[-1][0])).decode().rstrip("=")
        return Page([view(item) for _, item in items], cursor)
