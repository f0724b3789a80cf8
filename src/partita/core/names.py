"""The spellings that names and free text may have. msgspec enforces them wherever input is decoded."""

from typing import Annotated

from msgspec import Meta

# `$` also matches before a final newline, and `\Z` is unknown to JSON Schema.
_END = r"$(?!\n)"

# Claims, projects, pools and bitstreams.
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}" + _END)]
NodeName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,252}" + _END)]
# Names that vendors choose, and attribute keys: anything printable.
Word = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f\x7f-\x9f]*" + _END)]
Text = Annotated[str, Meta(max_length=1024)]
