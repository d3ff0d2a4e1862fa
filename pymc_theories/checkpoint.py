"""A folder that keeps each finished task of a long job, so that the job can resume."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pymc_theories import files
from pymc_theories.files import PathLike

type Seed = int | np.random.Generator | None


def digest(*parts: Any) -> str:
    """Hash the text form of some values."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class Checkpoint:
    """The results that a folder holds for one job. Those of any other job are never read."""

    def __init__(self, folder: PathLike, job: str) -> None:
        self._folder, self._job = Path(folder).expanduser(), job
        self._folder.mkdir(parents=True, exist_ok=True)
        files.sweep(self._folder)

    def interrupted(self) -> None:
        """Do nothing, since every result is on disk already."""

    def _path(self, name: Any) -> Path:
        return self._folder / f"{digest(self._job, name)[:32]}.npz"

    def read(self, name: Any) -> Any:
        """Return what was written under a name, or None if it is missing or damaged."""
        try:
            with self._path(name).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return json.loads(
                    arrays["layout"].item(),
                    object_hook=lambda x: arrays[x["__array__"]] if "__array__" in x else x,
                )
        except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
            return None

    def write(self, name: Any, value: Any) -> None:
        """Keep lists and dicts of numbers, text and arrays."""
        arrays: dict[str, Any] = {}

        def set_aside(array: np.ndarray | np.generic) -> Any:
            if isinstance(array, np.generic):
                return array.item()
            arrays[key := f"array_{len(arrays)}"] = array
            return {"__array__": key}

        layout, content = json.dumps(value, default=set_aside), io.BytesIO()
        np.savez(content, layout=layout, **arrays)
        files.write(self._path(name), content.getvalue())


class Memory:
    """The results of a job that has no folder. They outlive it only if it is interrupted."""

    _interrupted: ClassVar[dict[str, Memory]] = {}

    def __init__(self, job: Callable[[], str], seed: int) -> None:
        self._job, self.seed, self._results = job, seed, dict[str, Any]()

    @classmethod
    def resume(cls, job: Callable[[], str], seed: int, is_given: bool) -> Memory:
        """Take up the last interrupted job if it is this one, or else start afresh."""
        earlier = cls._interrupted.get(job()) if cls._interrupted else None
        if earlier is None or (is_given and earlier.seed != seed):
            return cls(job, seed)
        return earlier

    def read(self, name: Any) -> Any:
        """Return what was written under a name, if anything."""
        return self._results.get(repr(name))

    def write(self, name: Any, value: Any) -> None:
        """Keep a result."""
        self._results[repr(name)] = value
        if self in self._interrupted.values():  # The job is under way again.
            self._interrupted.clear()

    def interrupted(self) -> None:
        """Keep the results until the same job is run again, or another is interrupted."""
        type(self)._interrupted = {self._job(): self}


type Store = Checkpoint | Memory


def resume(folder: PathLike | None, job: Callable[[], str], random_seed: Seed) -> tuple[int, Store]:
    """Fix a job's seed, and open its checkpoint. Without a seed, a resumed job keeps its first."""
    seed = int(np.random.default_rng(random_seed).integers(2**63))
    if isinstance(random_seed, int | np.integer):
        seed = int(random_seed)  # So that the seed in a report, given again, repeats the job.
    if folder is None:
        memory = Memory.resume(job, seed, random_seed is not None)
        return memory.seed, memory
    name = job()
    if random_seed is None:
        seeds = Checkpoint(folder, name)
        seed = seeds.read("seed") or seed
        seeds.write("seed", seed)
    return seed, Checkpoint(folder, digest(name, seed))
