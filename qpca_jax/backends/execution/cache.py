"""Samples, queued jobs and layouts, kept in SQLite so that nothing is paid for twice or lost."""

import json
import os
import shutil
import sqlite3
import tempfile
import weakref
import zlib
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

# The last statement is a write, so that an unwritable cache is found before anything is sent.
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS samples_v2 (
    id INTEGER PRIMARY KEY, digest TEXT, machine TEXT, calibration TEXT, taken REAL,
    shots INTEGER, wires INTEGER, bits BLOB);
CREATE INDEX IF NOT EXISTS samples_v2_digest ON samples_v2 (digest);
CREATE TABLE IF NOT EXISTS jobs_v2 (
    tag TEXT PRIMARY KEY, id TEXT, machine TEXT, calibration TEXT, submitted REAL, sender TEXT,
    shots INTEGER, qubits TEXT, digests TEXT);
CREATE TABLE IF NOT EXISTS queued_v2 (digest TEXT PRIMARY KEY, tag TEXT);
CREATE TABLE IF NOT EXISTS layouts_v2 (device TEXT, layout TEXT);
DELETE FROM queued_v2 WHERE digest = '';
COMMIT;
"""


class JobRecord(NamedTuple):
    """A job that has not been collected. Its `id` is None until the service has confirmed it."""

    tag: str
    id: str | None
    machine: str
    calibration: str
    submitted: float
    sender: str
    shots: int
    qubits: list[int]
    digests: list[str]


def _record(row: Any) -> JobRecord:
    return JobRecord._make([*row[:-2], *map(json.loads, row[-2:])])


def _unpacked(shots: int, wires: int, bits: bytes) -> np.ndarray:
    packed = np.frombuffer(zlib.decompress(bits), np.uint8)
    return np.unpackbits(packed, count=shots * wires).reshape(shots, wires)


class Scratch:
    """The place of a cache that lasts as long as this object. A pickle starts an empty one."""

    @cached_property
    def _path(self) -> str:
        folder = tempfile.mkdtemp(prefix="qpca_jax-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return os.path.join(folder, "samples.db")

    def __fspath__(self) -> str:
        return self._path

    def __reduce__(self) -> Any:
        return Scratch, ()

    def __deepcopy__(self, _: Any) -> Scratch:
        return self


class SampleCache:
    """A connection to the database at `path`.

    Opening a file of version 1 adds the tables of version 2. Its samples stay where they are.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.is_temporary = isinstance(path, Scratch)
        try:
            self._database = sqlite3.connect(path, timeout=60)
            if self.is_temporary:
                self._database.execute("PRAGMA synchronous = OFF")
            self._database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise ValueError(f"cache={path!r} cannot be used as a database: {error}.") from error
        self._read_ahead: dict[int, Any] = {}
        self.has_v1 = bool(self._all("SELECT 1 FROM sqlite_master WHERE name = 'samples_v1'"))

    def close(self) -> None:
        self._database.close()

    def _all(self, query: str, *values: Any) -> list[Any]:
        return self._database.execute(query, values).fetchall()

    def latest_entry(self) -> int:
        """Return a number above which the entries that are yet to be stored will lie."""
        return self._all("SELECT coalesce(max(id), 0) FROM samples_v2")[0][0]

    def entries(self, digests: Collection[str], since: float) -> dict[str, dict[str, int]]:
        """For each circuit, map the calibrations that it has run under to their latest entries."""
        query = (
            "SELECT digest, calibration, id FROM samples_v2"
            " WHERE digest IN (SELECT value FROM json_each(?)) AND taken >= ? ORDER BY id"
        )
        found: dict[str, dict[str, int]] = {digest: {} for digest in digests}
        for digest, calibration, entry in self._all(query, json.dumps(list(digests)), since):
            found[digest][calibration] = entry
        return found

    def samples(self, entry: int) -> np.ndarray:
        """Return the samples of an entry, with axes (shot, wire)."""
        if entry not in self._read_ahead:  # Each query locks the file, which takes longer than it.
            query = (
                "SELECT id, shots, wires, bits FROM samples_v2 WHERE id >= ? ORDER BY id LIMIT 32"
            )
            self._read_ahead = {number: row for number, *row in self._all(query, entry)}
        return _unpacked(*self._read_ahead[entry])

    def taken(self, entry: int) -> float:
        return self._all("SELECT taken FROM samples_v2 WHERE id = ?", entry)[0][0]

    def v1_samples(self, digest: str) -> np.ndarray | None:
        found = self._all("SELECT shots, wires, bits FROM samples_v1 WHERE digest = ?", digest)
        return _unpacked(*found[0]) if found else None

    def commit(
        self,
        results: Iterable[tuple[str, np.ndarray]],
        origin: tuple[str, str, float],
        job: JobRecord | None = None,
    ) -> None:
        """Store samples with their machine, calibration and time, and drop their job, at once."""
        rows = [
            (digest, *origin, *bits.shape, zlib.compress(np.packbits(bits).tobytes(), 1))
            for digest, bits in results
        ]
        with self._database as database:
            if job is None or self._drop(job):  # Another process may have collected it.
                database.executemany("INSERT INTO samples_v2 VALUES (NULL, ?,?,?,?,?,?,?)", rows)

    def _drop(self, job: JobRecord) -> bool:
        self._database.execute("DELETE FROM queued_v2 WHERE tag = ?", (job.tag,))
        return bool(
            self._database.execute("DELETE FROM jobs_v2 WHERE tag = ?", (job.tag,)).rowcount
        )

    def drop(self, job: JobRecord) -> None:
        with self._database:
            self._drop(job)

    def claim(self, job: JobRecord, latest_entry: int) -> bool:
        """Record a job before it is sent, unless someone has just queued or run its circuits."""
        fields = (*job[:-2], *map(json.dumps, job[-2:]))
        newer = "SELECT 1 FROM samples_v2 JOIN queued_v2 USING (digest) WHERE id > ? AND tag = ?"
        try:
            with self._database as database:
                database.execute("INSERT INTO jobs_v2 VALUES (?,?,?,?,?,?,?,?,?)", fields)
                rows = ((digest, job.tag) for digest in job.digests)
                database.executemany("INSERT INTO queued_v2 VALUES (?, ?)", rows)
                return not (self._all(newer, latest_entry, job.tag) and self._drop(job))
        except sqlite3.IntegrityError:
            return False

    def confirm(self, job: JobRecord) -> bool:
        """Store a job's id, and tell whether it was new."""
        with self._database as database:
            query = "UPDATE jobs_v2 SET id = ? WHERE tag = ? AND id IS NULL"
            return bool(database.execute(query, (job.id, job.tag)).rowcount)

    def release(self, job: JobRecord) -> None:
        """Note that nobody is sending this job any longer."""
        with self._database as database:
            database.execute("UPDATE jobs_v2 SET sender = '' WHERE tag = ?", (job.tag,))

    def jobs(self) -> list[JobRecord]:
        return list(map(_record, self._all("SELECT * FROM jobs_v2 ORDER BY submitted")))

    def layouts(self, device: str) -> list[Any]:
        query = "SELECT layout FROM layouts_v2 WHERE device = ? ORDER BY rowid"
        return [json.loads(text) for (text,) in self._all(query, device)]

    def keep_layout(self, device: str, layout: Sequence[Any]) -> None:
        with self._database as database:
            database.execute("INSERT INTO layouts_v2 VALUES (?, ?)", (device, json.dumps(layout)))
