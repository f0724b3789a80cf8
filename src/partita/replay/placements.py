"""The file that says where each claim went. It is written whole or not at all."""

import csv
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from partita.formats.documents import FileError
from partita.replay.run import Placement


def check_writable(path: Path, inputs: Mapping[str, Path]) -> None:
    """For before the run, which may be long. `inputs` are the files to keep safe, by what they are."""
    with _reported(path):
        if path.is_dir():
            raise FileError(path, "this is a folder; name a file for the placements")
        if path.exists():
            for what, source in inputs.items():
                if source.exists() and path.samefile(source):
                    raise FileError(path, f"this is the {what}; name another file for the placements")
            if not os.access(path, os.W_OK):
                raise FileError(path, "cannot be written: Permission denied")
        if not _is_stream(path):
            tempfile.TemporaryFile(dir=_real(path).parent).close()


def write_placements(path: Path, placements: Iterable[Placement]) -> None:
    with _reported(path):
        if _is_stream(path):
            _write(path, placements)
            return
        target = _real(path)
        draft = target.with_name(f".partita-{uuid.uuid4().hex}")
        try:
            _write(draft, placements)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/null, must be written to and never replaced."""
    return path.exists() and not path.is_file()


def _real(path: Path) -> Path:
    # Path.resolve raises RuntimeError on a loop of links.
    return Path(os.path.realpath(path))


def _write(path: Path, placements: Iterable[Placement]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Placement._fields)
        writer.writerows(placements)


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror}") from None
