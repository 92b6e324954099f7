"""Make a file or directory appear whole or not at all.

The work is done in a locked `Stage` beside the target, and `publish` renames it into place. The
`check_` functions refuse, before any work is done, a target where that would fail or do harm.
"""

import ctypes
import errno
import os
import re
import shutil
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import permutations, takewhile
from pathlib import Path

from caffedb._util.files import storage_error, writing
from caffedb._util.signals import uninterrupted
from caffedb._util.wording import option, warn
from caffedb.errors import ExistsError, UsageError

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

_BINARY = getattr(os, "O_BINARY", 0)
STAGING_SUFFIX = ".caffedb-staging"
_DATABASE_FILE = re.compile(r".*\.mdb|caffedb\.json|MANIFEST-\d+")


def real_path(path: Path) -> Path:
    # Path.resolve raises on a loop of links before Python 3.13.
    return Path(os.path.realpath(path))


def staging_directory(target: Path) -> Path:
    target = real_path(target)
    name = os.fsencode(target.name)
    short = target.name if len(name) < 200 else f"{zlib.crc32(name):08x}"
    return target.parent / f".{short}{STAGING_SUFFIX}"


def is_being_replaced(target: Path) -> bool:
    """Return whether a job has moved `target` aside, and is still at work or was killed."""
    return any(os.path.exists(staging_directory(target) / name) for name in ("old", "replaced"))


def is_unpublished(target: Path) -> bool:
    """Return whether a job has finished its work for `target`, and has not published it."""
    return _holds_finished_work(staging_directory(target))


def _holds_finished_work(directory: Path) -> bool:
    return all(os.path.exists(directory / name) for name in ("finished", "new"))


class Stage:
    """A stage is a locked directory beside `target`, in which `new` is made and then published.

    It may hold what an earlier job left there: `clear` it, or go on from that.
    """

    def __init__(self, target: Path) -> None:
        self.target = target
        self.directory = staging_directory(target)
        self.new = self.directory / "new"
        self._old = self.directory / "old"
        self._replaced = self.directory / "replaced"  # What was `old`, once it must not return.
        self._finished = self.directory / "finished"  # Says that `new` is whole.
        self.is_published = False
        self.place = real_path(target)
        with writing(target):
            self._new_parents = list(
                takewhile(lambda folder: not folder.exists(), self.place.parents)
            )
            try:
                self._lock = self._acquire()
            except OSError:
                self._remove_if_empty()
                raise
            if self._old.exists() and not self.place.exists():
                # An earlier job died after moving it aside, and before it had published.
                self._old.rename(self.place)
            if self.place.is_dir():
                with suppress(OSError):  # The work is as private as what it is to replace.
                    self.directory.chmod(stat.S_IMODE(self.place.stat().st_mode) | stat.S_IRWXU)

    def _acquire(self) -> int:
        path = self.directory / "lock"
        while True:
            self.directory.mkdir(parents=True, exist_ok=True)
            lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                if sys.platform == "win32":
                    msvcrt.locking(lock, msvcrt.LK_NBLCK, 1)
                else:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                os.close(lock)
                raise ExistsError(
                    f"{self.target}: another job is writing it; wait for that job, or stop it"
                ) from None
            except OSError:
                warn(
                    f"{self.target}: this file system has no locks, so make sure that no other "
                    "job writes it"
                )
            # The last holder may have removed the file between our opening and locking it.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(lock), path.stat()):
                    return lock
            os.close(lock)

    def clear(self) -> None:
        with writing(self.target):
            # Files go first: they describe the directories, and must not outlive them.
            for entry in sorted(self.directory.iterdir(), key=Path.is_dir):
                if entry.name != "lock":
                    remove(entry)

    def check_folder_can_move(self) -> None:
        """Raise now if a folder made at `new` could not be published."""
        scratch = self.directory / "trial"
        with writing(self.target):
            remove(scratch)
            try:
                _try_renaming(self.place, scratch)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                message = (
                    f"{self.target}: a finished folder could not be renamed to this place "
                    f"({error.strerror}); write to another place, and copy the result"
                )
                raise storage_error(message, error) from None
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def _swap(self) -> bool:
        """Publish in one step, or return False if it takes two."""
        with writing(self.target):
            if not (self.new.is_dir() and self.place.exists()):
                self.new.replace(self.place)
            elif not _exchange(self.new, self.place):
                return False
            with suppress(OSError):
                self._finished.unlink()  # `new` may now be what was replaced.
        return True

    def release(self, *, keep: bool = False) -> None:
        """Give up the lock and, unless `keep`, leave no trace but what was published.

        Finished work that could not be published stays too.
        """
        holds_the_only_copy = self._old.exists() and not self.place.exists()
        if keep or holds_the_only_copy or _holds_finished_work(self.directory):
            os.close(self._lock)
            return
        with suppress(OSError):
            self.clear()
        with suppress(OSError):  # Windows cannot remove an open file.
            (self.directory / "lock").unlink()
        os.close(self._lock)
        if sys.platform == "win32":
            with suppress(OSError):
                (self.directory / "lock").unlink()
        self._remove_if_empty()

    def _remove_if_empty(self) -> None:
        for folder in (self.directory, *self._new_parents):
            with suppress(OSError):
                folder.rmdir()


def publish(stages: Sequence[Stage], last_check: Callable[[], None] = lambda: None) -> None:
    """Put each `new`, whose files are flushed, in the place of whatever is at its target.

    They appear in order, and never beside an old one, even after a kill. If `last_check` or a
    rename fails, the targets stay as they were and the finished work is kept.
    """
    with uninterrupted():
        try:
            for stage in stages:
                with writing(stage.target):
                    flush(stage.new)
                    _take_permissions(stage.new, stage.place)
                    stage._finished.touch()
            last_check()
            check_not_in_use(stages)
            if not (len(stages) == 1 and stages[0]._swap()):
                _replace_in_steps(stages)
        except OSError:
            for stage in stages:
                if is_unpublished(stage.target):
                    warn(
                        f"the finished {stage.target} is kept as {stage.new}; move or copy it "
                        "from there before the next build to that place"
                    )
            raise
        for stage in stages:
            with writing(stage.target):
                for path in (stage.place, *stage._new_parents):
                    flush(path.parent)
            stage.is_published = True


def check_not_in_use(stages: Sequence[Stage]) -> None:
    """Raise if Windows has a file of a target open, since it would then not replace it."""
    for stage in stages if sys.platform == "win32" else ():
        with writing(stage.target):
            for file in filter(Path.is_file, [stage.place, *stage.place.rglob("*")]):
                file.rename(file)  # This changes nothing, but needs the same access.


def _take_permissions(new: Path, old: Path) -> None:
    """Give `new` the group and the mode of `old`, so that what was private stays so."""
    if not old.exists() or old.is_dir() != new.is_dir():
        return
    for entry in new.iterdir() if new.is_dir() else ():
        _take_permissions(entry, old / entry.name)
    if sys.platform != "win32":
        with suppress(OSError):  # Not every file system has owners, nor every user this group.
            os.chown(new, -1, old.stat().st_gid)
        with suppress(OSError):
            shutil.copymode(old, new)


def _replace_in_steps(stages: Sequence[Stage]) -> None:
    with ExitStack() as undo:

        def move(stage: Stage, source: Path, destination: Path) -> None:
            with writing(stage.target):
                source.rename(destination)
                undo.callback(move_back, stage, destination, source)
                flush(stage.place.parent)  # A power cut must not reorder the steps.
                flush(stage.directory)

        def move_back(stage: Stage, source: Path, destination: Path) -> None:
            try:
                with writing(stage.target):
                    source.rename(destination)
            except OSError:
                undo.pop_all()  # To go on would put old outputs beside this new one.
                raise

        existing = [stage for stage in reversed(stages) if stage.place.exists()]
        for stage in existing:
            with writing(stage.target):
                remove(stage._old)
                remove(stage._replaced)
            move(stage, stage.place, stage._old)
        # The next job brings `old` back, which is right only while nothing new is in place.
        for stage in existing if len(stages) > 1 else ():
            move(stage, stage._old, stage._replaced)
        for stage in stages:
            move(stage, stage.new, stage.place)
        undo.pop_all()


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to create. It takes the place of `target` if the block does not raise."""
    stage = Stage(target)
    try:
        stage.clear()
        with writing(target):
            yield stage.new
            for path in stage.new.rglob("*") if stage.new.is_dir() else ():
                flush(path)
        publish([stage])
    finally:
        stage.release()


def check_file_target(target: Path, *, overwrite: bool) -> None:
    with writing(target):
        if target.exists() and not target.is_file():
            raise ExistsError(f"{target} is a folder or a device; give the name of a file")
        if target.exists() and _DATABASE_FILE.fullmatch(target.name):
            raise ExistsError(f"{target} is a database's file; choose another name")
        if target.exists() and not overwrite:
            raise ExistsError(already_exists(target))
        if _is_mount_point(real_path(target)):
            raise ExistsError(
                f"{target} is a mount point, which a finished file cannot be moved onto; "
                "mount its folder instead, or choose another name"
            )


def check_folder_target(target: Path) -> None:
    with writing(target):
        if target.exists() and not (target.is_dir() and not any(target.iterdir())):
            raise ExistsError(
                f"{target} already exists and is never replaced; name a new or empty folder"
            )
        check_movable(target)
    try:
        stage = Stage(target)
    except ExistsError:
        return  # The job that holds it, which may be the caller, has made the trial.
    try:
        stage.check_folder_can_move()
    finally:
        stage.release()


def check_movable(target: Path) -> None:
    place = real_path(target)
    if _is_mount_point(place) or place == Path.cwd():
        raise ExistsError(
            f"{target} is a mount point or the current folder, which finished work cannot be "
            "moved onto; name a folder inside it"
        )


def already_exists(target: Path) -> str:
    return f"{target} already exists; replace it with {option('overwrite', True)}"


def check_spares_inputs(target: Path, inputs: Iterable[Path]) -> None:
    place = real_path(target)
    for path in inputs:
        if real_path(path).is_relative_to(place):
            raise ExistsError(f"{target} would overwrite the input {path}; choose another output")


def check_apart(targets: list[Path]) -> None:
    for inner, outer in permutations(targets, 2):
        if real_path(inner).is_relative_to(real_path(outer)):
            raise UsageError(f"the outputs {outer} and {inner} overlap; give each its own place")


def flush(path: Path) -> None:
    """Make a file's bytes, or a directory's entries, survive a power cut."""
    is_directory = path.is_dir()
    if is_directory and sys.platform == "win32":
        return
    # In its text mode, Windows would cut off a last byte of 0x1A.
    descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR | _BINARY)
    try:
        _flush_descriptor(descriptor)
    except OSError as error:
        # Some network file systems cannot flush a directory.
        if not (is_directory and error.errno in (errno.EINVAL, errno.ENOTSUP)):
            raise
    finally:
        os.close(descriptor)


def _flush_descriptor(descriptor: int) -> None:
    # On macOS, fsync leaves the data in the drive's cache.
    if sys.platform != "win32" and hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY):
                raise
        else:
            return
    os.fsync(descriptor)


def replace_durably(path: Path, text: str, *, draft: Path) -> None:
    """Write a staged file so that it holds the old text or the new, even after a power cut."""
    draft.write_text(text, "ascii", newline="\n")
    flush(draft)
    draft.replace(path)
    flush(path.parent)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two directories in one step, or return False where the system cannot."""
    if sys.platform == "win32":
        return False
    libc = ctypes.CDLL(None)
    source, destination = os.fsencode(first), os.fsencode(second)
    swap, current_directory = 2, -100  # RENAME_EXCHANGE or RENAME_SWAP, and AT_FDCWD
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(current_directory, source, current_directory, destination, swap)
    if hasattr(libc, "renamex_np"):
        return not libc.renamex_np(source, destination, swap)
    return False


def _is_mount_point(place: Path) -> bool:
    """Work like `os.path.ismount`, but see Linux's bind mounts too, even those of files."""
    escaped = re.sub(rb"[ \t\n\\]", lambda match: b"\\%03o" % ord(match[0]), os.fsencode(place))
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        if any(line.split(b" ")[4] == escaped for line in mounts):
            return place.exists()
    return os.path.ismount(place)


def _try_renaming(place: Path, scratch: Path) -> None:
    """Raise what moving folders from `scratch` to `place`, and back, would raise."""
    first, second = scratch / "first", scratch / "second"
    first.mkdir(parents=True)
    (first / "content").touch()
    first.rename(second)
    if sys.platform == "win32" or not place.is_dir():
        return
    # A folder cannot replace one that has content, but the system first checks that it can move
    # at all. One from a lower layer of a container's image cannot.
    try:
        place.rename(second)
    except OSError as error:
        if error.errno in (errno.EBUSY, errno.EXDEV, errno.EPERM, errno.EACCES):
            raise
    else:
        second.rename(place)
