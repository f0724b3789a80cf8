"""The one way to sysfs, /proc and /dev. A folder can stand in for /, and tests replace the calls that act."""

import errno
import fcntl
import os
import re
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from partita.agent.drivers.interface import DriverError


class KernelError(DriverError):
    def __init__(self, doing: str, number: int | None) -> None:
        hint = (
            ". The agent needs root, and a writable /sys" if number in (errno.EACCES, errno.EPERM, errno.EROFS) else ""
        )
        super().__init__(f"cannot {doing}: {os.strerror(number or errno.EIO)}{hint}")
        self.errno = number


def _natural(path: Path) -> list[tuple[int, str]]:
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"([0-9]+)$", path.name)]


class Kernel:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def path(self, absolute: str) -> Path:
        """Where a path of the host's, such as /sys/class/ptp, is for this process."""
        return self.root / absolute.lstrip("/")

    def shown(self, path: Path) -> str:
        """The reverse of `path`."""
        return str("/" / path.relative_to(self.root)) if path.is_relative_to(self.root) else str(path)

    # Looking. Devices come and go meanwhile, and drivers answer with any error, so what cannot be read is absent.

    def read(self, path: Path) -> str | None:
        try:
            return path.read_text(errors="replace").strip("\0 \t\r\n")
        except OSError:
            return None

    def number(self, path: Path, base: int = 10) -> int | None:
        try:
            return int(self.read(path) or "", base)
        except ValueError:
            return None

    def exists(self, path: Path) -> bool:
        return os.path.lexists(path)

    def link(self, path: Path) -> str | None:
        """The last part of a link's target, which need not exist."""
        try:
            return path.readlink().name
        except OSError:
            return None

    def real(self, path: Path) -> Path:
        return Path(os.path.realpath(path))

    def children(self, path: Path, pattern: str = ".*") -> list[Path]:
        """Those whose whole name matches a regular expression, with ptp2 before ptp10."""
        try:
            return sorted((child for child in path.iterdir() if re.fullmatch(pattern, child.name)), key=_natural)
        except OSError:
            return []

    def below(self, path: Path) -> Iterator[Path]:
        """Every folder under one, in order. Links are not followed."""
        for folder, names, _ in os.walk(path):
            names.sort()
            yield Path(folder)

    def listens(self, path: Path) -> bool:
        """Whether a process is behind a Unix socket, whose file outlives one that is killed. Nothing is sent."""
        try:
            descriptor = os.open(path, os.O_PATH)
        except OSError:
            return False
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
                # By descriptor, since an address holds only 107 bytes. EAGAIN is a listener with a full queue.
                return probe.connect_ex(f"/proc/self/fd/{descriptor}") in (0, errno.EAGAIN)
        finally:
            os.close(descriptor)

    # Acting.

    def write(self, path: Path, text: str) -> None:
        """One write, as sysfs wants it. It never makes a file."""
        try:
            self._write(path, text)
        except OSError as error:
            raise KernelError(f"write {text.strip()!r} to {self.shown(path)}", error.errno) from None

    @contextmanager
    def opened(self, node: str, flags: int = os.O_RDWR) -> Iterator[int]:
        """A device node such as /dev/vfio/7."""
        try:
            descriptor = self._open(self.path(node), flags)
        except OSError as error:
            raise KernelError(f"open {node}", error.errno) from None
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def ioctl(self, descriptor: int, request: int, argument: bytearray | int, doing: str) -> int:
        """The kernel may write into `argument`. `doing` completes "cannot ..."."""
        try:
            return self._ioctl(descriptor, request, argument)
        except OSError as error:
            raise KernelError(doing, error.errno) from None

    def run(self, program: str, *arguments: str) -> str:
        """A vendor's tool, by its path on the host. Returns what it printed."""
        try:
            done = self._run([str(self.path(program)), *arguments])
        except OSError as error:
            raise KernelError(f"run {program}", error.errno) from None
        if done.returncode:
            raise DriverError(f"{' '.join((program, *arguments))} failed: {' '.join(done.stdout.split())[-300:]}")
        return done.stdout

    def _write(self, path: Path, text: str) -> None:
        descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(descriptor, text.encode())
        finally:
            os.close(descriptor)

    def _open(self, path: Path, flags: int) -> int:
        return os.open(path, flags)

    def _ioctl(self, descriptor: int, request: int, argument: bytearray | int) -> int:
        return fcntl.ioctl(descriptor, request, argument)

    def _run(self, command: Sequence[str]) -> "subprocess.CompletedProcess[str]":
        if self.root != Path("/"):
            # From a container: the host's program needs the host's libraries, links and modules.
            command = ["chroot", str(self.root), self.shown(Path(command[0])), *command[1:]]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
