"""The database that holds a study, which several machines may share."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import optuna
from optuna.exceptions import StorageInternalError
from optuna.storages import InMemoryStorage, RDBStorage
from sqlalchemy import URL, make_url
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from gatewise.data import FilePath
from gatewise.errors import GatewiseError, needing_extra

ATTEMPTS, PAUSE = 4, 0.25
POSTGRES = "postgresql+psycopg"  # unless it is named, SQLAlchemy 2.0 looks for psycopg2


@contextmanager
def opened(storage: FilePath | None, name: str) -> Iterator[optuna.Study]:
    """The study of this name, new or not. `storage` is a URL, an SQLite file, or None."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    store = None
    try:
        store = InMemoryStorage() if storage is None else _connected(url_of(storage))
        yield optuna.create_study(storage=store, study_name=name, load_if_exists=True)
    except (SQLAlchemyError, StorageInternalError) as error:
        cause = error.__cause__ if isinstance(error, StorageInternalError) else error
        reason = str(getattr(cause, "orig", cause)).splitlines()[0]
        raise GatewiseError(f"the study's database failed: {reason}. Check --storage.") from None
    finally:
        optuna.logging.set_verbosity(verbosity)
        if isinstance(store, RDBStorage):
            store.engine.dispose()


def url_of(storage: FilePath) -> URL:
    """As text, the result hides any password."""
    if "://" not in str(storage):
        return URL.create("sqlite", database=str(Path(storage).expanduser()))
    try:
        return make_url(re.sub("^postgres(ql)?://", f"{POSTGRES}://", str(storage)))
    except (SQLAlchemyError, ValueError):
        raise GatewiseError(
            "--storage must be a file, or a URL such as postgresql://user@host:5432/name."
        ) from None


def _connected(url: URL) -> RDBStorage:
    def connect() -> RDBStorage:
        # A trial can outlast an idle connection.
        return RDBStorage(url.render_as_string(False), {"pool_pre_ping": True})

    if url.drivername == POSTGRES:
        with needing_extra("postgres", "A study in PostgreSQL"):
            import_module("psycopg")
    try:
        # Workers that start together race to create the tables, and the losers must look again.
        for attempt in range(1, ATTEMPTS):
            try:
                return connect()
            except (DBAPIError, RuntimeError):
                time.sleep(PAUSE * attempt)
        return connect()
    except ImportError as error:
        missing = getattr(error.__cause__, "name", None) or "its driver"
        raise GatewiseError(f"--storage {url.drivername} needs {missing}. Install it.") from None
