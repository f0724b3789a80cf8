"""The catalogue of bitstreams."""

import asyncio
from functools import partial
from typing import Annotated

from msgspec import Meta, field, json
from msgspec.structs import replace

from partita.api import replies
from partita.core import catalogue
from partita.core.errors import Invalid, NotFound
from partita.core.model import Bitstream, Functions
from partita.core.names import Name, Text, Word
from partita.formats.bitstreams import normal_id
from partita.formats.catalogue import entry_for, gives, normal_key, normal_tag, normalised
from partita.formats.signatures import TrustedKeys, Untrusted
from partita.formats.typed import convert, decode_json
from partita.server import views
from partita.server.paging import Paged
from partita.server.routing import ADMINS, AGENTS, USERS, Call, Query, Raw, Repeated, Reply, pairs, route


class BitstreamsQuery(Paged, frozen=True):
    tag: Annotated[Repeated, Meta(description="All must be there.")] = field(default_factory=list)
    property: Annotated[Repeated, Meta(description="`KEY=VALUE`; all must match.")] = field(default_factory=list)
    function: Annotated[Word, Meta(description="A function's name or id.")] | None = None
    region: Word | None = None


class UploadQuery(Query, frozen=True):
    tag: Repeated = field(default_factory=list)
    property: Annotated[Repeated, Meta(description="`KEY=VALUE`.")] = field(default_factory=list)
    region: Annotated[Word, Meta(description="The region type, if the file names none.")] | None = None
    function: Annotated[Repeated, Meta(description="`NAME=UNITS`, if it names none.")] = field(default_factory=list)
    signature: Annotated[Text, Meta(description="A detached signature of the file, in base64.")] | None = None
    replace: Annotated[bool, Meta(description="Replace another file of this name.")] = False


class DownloadQuery(Query, frozen=True):
    checksum: Annotated[Word, Meta(description="Only if it is this file.")] | None = None


@route("GET", "/v1/bitstreams", {200: replies.Page[replies.Bitstream]}, roles=USERS, query=BitstreamsQuery)
async def list_bitstreams(call: Call[BitstreamsQuery, None]) -> Reply:
    """Bitstreams, by name. Tags and properties match in any letter case."""
    query = call.query
    after, tags = query.cursor(str) or "", set(map(normal_tag, query.tag))
    properties = [(normal_key(key), normal_id(value).lower()) for key, value in pairs(query.property, "property")]
    fleet = await call.read()
    matching = (
        (name, one)
        for name, one in sorted(fleet.bitstreams.items())
        if name > after
        and tags.issubset(map(normal_tag, one.tags))
        and all(normal_id(one.properties.get(key, "")).lower() == value for key, value in properties)
        and (query.function is None or gives(one, query.function))
        and (query.region is None or normal_id(query.region) == one.region)
    )
    return 200, query.page(matching, views.bitstream)


@route("GET", "/v1/bitstreams/{name}", {200: replies.Bitstream}, roles=USERS, errors=(404,))
async def get_bitstream(call: Call[Query, None]) -> Reply:
    """One bitstream."""
    return 200, views.bitstream((await call.read()).bitstream(call.name))


@route("POST", "/v1/bitstreams", {200: replies.Bitstream}, roles=ADMINS, body=Bitstream, errors=(409,))
async def add_bitstream(call: Call[Query, Bitstream]) -> Reply:
    """Register a bitstream with no file. One that a claim uses cannot change.

    With an `id`, it is one that is programmed offline. Without, it is for simulated hardware.
    """
    bitstream = _storable(normalised(call.body))
    await call.write(partial(catalogue.add_bitstreams, bitstreams=[bitstream]))
    return 200, views.bitstream(bitstream)


@route(
    "POST",
    "/v1/bitstreams/{name}/file",
    {201: replies.Bitstream, 200: replies.Bitstream},
    roles=ADMINS,
    query=UploadQuery,
    body=bytes,
    errors=(409,),
)
async def upload_bitstream(call: Call[UploadQuery, bytes]) -> Reply:
    """Upload a .gbs or an .xclbin. Its region type and functions are read from it."""
    convert(call.name, Name, ("name",))
    bitstream = await asyncio.to_thread(uploaded, call.name, call.body, call.query, call.service.trusted)
    assert bitstream.file is not None
    command = partial(catalogue.upload_bitstream, bitstream=bitstream, replace=call.query.replace)
    is_new = await call.service.files.change(
        call.token.holder, call.guarded(command), bitstream.file.checksum, call.body
    )
    return 201 if is_new else 200, views.bitstream(bitstream)


def uploaded(name: str, content: bytes, query: UploadQuery, trusted: TrustedKeys) -> Bitstream:
    units = {key: int(n) if n.isdecimal() and len(n) < 10 else n for key, n in pairs(query.function, "function")}
    functions = convert(units, Functions, ("function",)) if units else {}
    entry = entry_for(name, content, query.region, functions, query.tag, dict(pairs(query.property, "property")))
    assert entry.file is not None
    signer = trusted.signer(name, content, query.signature)
    return _storable(replace(entry, file=replace(entry.file, signature=query.signature, signer=signer)))


def _storable(bitstream: Bitstream) -> Bitstream:
    """The ledger must be able to read back what it stores, and normalising adds to what was checked."""
    try:
        return decode_json(json.encode(bitstream), Bitstream)
    except Invalid as error:
        raise Invalid(f"the bitstream does not fit the catalogue: {error}") from None


@route("GET", "/v1/bitstreams/{name}/file", {200: Raw}, roles=AGENTS, query=DownloadQuery, errors=(404, 409))
async def download_bitstream(call: Call[DownloadQuery, None]) -> Reply:
    """The bytes that were uploaded. Where signatures are required, only of a file that a trusted key has signed.

    An agent gets only those that a grant on its node has.
    """
    fleet = await call.read()
    if (own := call.token.node) is not None:
        grants = fleet.nodes[own].grants.values() if own in fleet.nodes else ()
        if not any(grant.bitstream == call.name for grant in grants):
            raise NotFound(f"No grant on the node {own} has the bitstream {call.name!r}.")
    bitstream = fleet.bitstream(call.name)
    if (file := bitstream.file) is None:
        raise NotFound(f"The bitstream {call.name} was registered with no file.")
    if call.query.checksum not in (None, file.checksum):
        raise NotFound(f"The bitstream {call.name} is no longer the file {call.query.checksum}.")
    if not call.service.trusted.trusts(file.signer):
        raise Untrusted(f"The bitstream {call.name} is not signed by a trusted key. Upload it again with a signature.")
    return 200, Raw(call.service.files.read(file.checksum), "application/octet-stream")


@route("DELETE", "/v1/bitstreams/{name}", {204: None}, roles=ADMINS, errors=(404, 409))
async def delete_bitstream(call: Call[Query, None]) -> Reply:
    """Delete a bitstream, unless a claim uses it. Idle regions that hold it stay as they are, and offer nothing."""
    command = partial(catalogue.delete_bitstream, name=call.name)
    await call.service.files.change(call.token.holder, call.guarded(command))
    return 204, None
