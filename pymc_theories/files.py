"""Write a file whole or not at all, and never in the place of a ledger."""

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

type PathLike = str | os.PathLike[str]

KIND = "pymc_theories_format"
"""The attribute by which a netCDF file says whether it is a comparison or a ledger."""
_HDF5 = b"\x89HDF\r\n\x1a\n"
_DRAFTS = f".{'[0-9a-f]' * 16}.partial"


def located(path: PathLike) -> Path:
    """Check that a file could stand at a path."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(target.parent)!r}. Make it first.")
    if target.is_dir():
        raise IsADirectoryError(f"{str(target)!r} is a folder. Name a file.")
    return target


def destination(path: PathLike) -> Path:
    """Check, before any long work, that a result could be written to a path."""
    target = located(path)
    if (kind := stored_kind(target)) == "damaged":
        raise ValueError(
            f"{str(target)!r} is damaged, and may be a ledger. Name another file, or delete it "
            "first."
        )
    if kind == "ledger":
        raise ValueError(
            f"{str(target)!r} is a ledger's own file, which this would destroy. Name another."
        )
    return target


def stored_kind(path: Path) -> str | None:
    """Tell from its header alone whether a file is a "comparison", a "ledger" or "damaged"."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        if file.read(len(_HDF5)) != _HDF5:
            return None
        import h5netcdf  # Slow to import.

        try:
            with h5netcdf.File(file, "r") as opened:
                return opened.attrs.get(KIND)
        except OSError, KeyError, RuntimeError:
            return "damaged"


def write(target: Path, content: bytes) -> None:
    """Write a draft, which takes the place of `target` once it is complete."""
    draft = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        nameless = _nameless(target.parent)
        with nameless or draft.open("xb") as file:
            _lock(file)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                # Without a directory descriptor, Python would link the symbolic link itself.
                os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            if sys.platform == "win32":
                file.close()  # Windows does not rename an open file.
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _nameless(folder: Path) -> BinaryIO | None:
    """Open a file that vanishes with its process, if the system has such files."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _lock(file: BinaryIO) -> bool:
    """Claim a draft for as long as it is open. Windows protects an open file by itself."""
    if sys.platform != "win32":
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def sweep(folder: Path) -> None:
    """Delete the drafts whose writers were killed."""
    for draft in folder.glob(_DRAFTS):
        with suppress(OSError):
            with draft.open("r+b") as file:
                # A live writer has yet to claim a draft that is still empty.
                is_orphan = bool(file.read(1)) and _lock(file)
            if is_orphan:
                draft.unlink()
