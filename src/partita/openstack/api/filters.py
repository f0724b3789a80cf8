"""The parameter `filters`: pairs of a field and a value, which also sort and page a list."""

import re

from msgspec import field

from partita.core.errors import Invalid
from partita.formats.typed import quoted
from partita.openstack.api.calls import Shown, uuid_in
from partita.server.routing import Query, Repeated

_PAGING = ("limit", "marker", "sort_key", "sort_dir")


class Filtered(Query, frozen=True):
    fields: Repeated = field(default_factory=list, name="filters.field")
    values: Repeated = field(default_factory=list, name="filters.value")


def filtered(items: list[Shown], query: Filtered, fields: tuple[str, ...]) -> list[Shown]:
    """`fields` can be matched, and sorted by."""
    if len(query.fields) != len(query.values):
        raise Invalid("give one filters.value for each filters.field", ("filters",))
    asked = dict(zip(query.fields, query.values, strict=True))
    limit, marker, key, direction = (asked.pop(name, None) for name in _PAGING)
    for name in (*asked, *filter(None, [key])):
        if name not in fields:
            raise Invalid(f"unknown field {quoted(name)}. The fields are {', '.join(fields)}.", ("filters",))
    if direction not in (None, "asc", "desc"):
        raise Invalid("expected 'asc' or 'desc'", ("filters", "sort_dir"))
    if limit is not None and not re.fullmatch(r"[0-9]{1,9}", limit):
        raise Invalid(f"expected a whole number, not {quoted(limit)}", ("filters", "limit"))

    if key:
        items = sorted(items, key=lambda item: (item[key] is not None, item[key]))
    if direction == "desc":
        items = items[::-1]
    if marker is not None:
        uuids = [item["uuid"] for item in items]
        if (last := uuid_in(marker, "filters", "marker")) not in uuids:
            raise Invalid(f"the list has no {last}", ("filters", "marker"))
        items = items[uuids.index(last) + 1 :]
    items = [item for item in items if all(str(item[name]) == value for name, value in asked.items())]
    return items if limit is None else items[: int(limit)]
