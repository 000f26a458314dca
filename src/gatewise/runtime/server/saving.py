"""The state folder: each live sequence in SQLite, saved before its answer leaves."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from gatewise.errors import GatewiseError
from gatewise.runtime.server.protocol import Refusal, SequenceId

FILE_NAME = "sequences.sqlite"
# The lock lasts as long as the process. A commit survives a kill, and waits for no disk.
SETUP = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS sequences (id TEXT PRIMARY KEY, steps INTEGER, state TEXT);
COMMIT;
"""
# An update leaves the index alone, so it writes fewer pages than REPLACE would.
SAVE = """
INSERT INTO sequences VALUES (?, ?, ?)
ON CONFLICT (id) DO UPDATE SET steps = excluded.steps, state = excluded.state
"""


class StateFolder:
    """One thread at a time may use it."""

    def __init__(self, folder: str) -> None:
        self.file = Path(folder).expanduser() / FILE_NAME
        with self._opening():
            # A state holds the latest readings, so only their owner may read it.
            self.file.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.file.touch(0o600)
            self._database = sqlite3.connect(
                self.file, timeout=0, isolation_level=None, check_same_thread=False
            )
            self._database.executescript(SETUP)

    def sequences(self) -> list[tuple[SequenceId, int, dict[str, Any]]]:
        """The id, the count of steps and the stream's state of each."""
        with self._opening():
            rows = self._database.execute("SELECT id, steps, state FROM sequences").fetchall()
            return [(json.loads(key), steps, json.loads(state)) for key, steps, state in rows]

    def save(self, key: SequenceId, steps: int, state: dict[str, Any]) -> None:
        # The standard library's encoder would take nearly as long as a sensor model's step.
        self._write(SAVE, key, steps, to_json(state).decode())

    def remove(self, key: SequenceId) -> None:
        self._write("DELETE FROM sequences WHERE id = ?", key)

    def close(self) -> None:
        self._database.close()

    def _write(self, statement: str, key: SequenceId, *values: Any) -> None:
        try:
            self._database.execute(statement, (json.dumps(key), *values))
        except sqlite3.Error as error:
            reason = f"The state could not be saved ({error}), so the step was not taken."
            raise Refusal(507, reason) from None

    @contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise GatewiseError(
                    f"another server is using {self.file.parent}. Give each its own --state-folder."
                ) from None
            raise GatewiseError(
                f"{self.file} cannot be opened ({error}). Choose another --state-folder."
            ) from None
