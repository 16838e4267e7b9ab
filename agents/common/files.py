"""File hashes, portable file names, archiving, and the lock on an output directory."""

import contextlib
import hashlib
import itertools
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from mab_envs.checks import check_choice
from mab_envs.errors import InvalidValueError
from mab_envs.files import FilePath, open_atomic, remove_partial_files

LOCK_FILE_NAME = ".mab-lock"
ARCHIVE_DIRECTORY_NAME = "earlier"  # the subdirectory for replaced results
_ARCHIVE_KEY_LENGTH, _MAX_STEM_LENGTH = 20, 48


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def archive_files(directory: Path, paths: list[Path]) -> None:
    """Copy `paths`, in order, into a subdirectory of earlier/ that is named by their content."""
    paths = [path for path in paths if path.is_file()]
    key = hashlib.sha256("".join(map(hash_file, paths)).encode()).hexdigest()[:_ARCHIVE_KEY_LENGTH]
    for path in paths:
        destination = directory / ARCHIVE_DIRECTORY_NAME / key / path.relative_to(directory)
        with path.open("rb") as source, open_atomic(destination) as copy:
            shutil.copyfileobj(source, copy)


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold the write lock of `directory`. The system releases it if the process dies."""
    if directory.exists() and not directory.is_dir():
        raise NotADirectoryError(f"{directory} is a file; name a directory")
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / LOCK_FILE_NAME)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another process that is writing to {directory}", file=sys.stderr)
        lock.acquire()
    try:
        remove_partial_files(directory)
        yield
    finally:
        lock.release()


def create_file_names(labels: Iterable[str], reserved_names: Iterable[str] = ()) -> dict[str, str]:
    """Return a unique, portable file name for each label, avoiding `reserved_names`."""
    names: dict[str, str] = {}
    used_names = set(reserved_names)
    for label in labels:
        stem = re.sub(r"\W+", "-", label.casefold())[:_MAX_STEM_LENGTH].strip("-") or "problem"
        candidates = itertools.chain([stem], (f"{stem}-{index}" for index in itertools.count(2)))
        names[label] = next(name for name in candidates if name not in used_names)
        used_names.add(names[label])
    return names


def validate_file_name(name: str) -> str:
    """Return a file `name` from a manifest, or raise if it could leave its directory."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InvalidValueError(f"{name!r} is not the name of a file that mab-envs writes")
    return name


def get_figure_format(path: FilePath) -> str:
    """Return the format that the suffix of `path` names, or raise if it is not supported."""
    return check_choice("plot format", Path(path).suffix.lower(), [".png", ".svg", ".pdf"])[1:]
