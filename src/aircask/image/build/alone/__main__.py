"""The engine's program, which `engine.Apptainer` starts: to build, as root in a user namespace.

Its arguments are the store's folder, the name of a task, and that task's settings as JSON.
"""

import json
import os
import signal
import sys
from pathlib import Path

from aircask.base.errors import AircaskError
from aircask.image.build.alone.bases import bootstrap, pull
from aircask.image.build.alone.builder import build
from aircask.image.build.alone.store import Store


def save(store: Store, name: str, archive: str) -> None:
    store.export(store.needed(name), Path(archive))


def main(folder: str, task: str, settings: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the scratch folder goes
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    store = Store(Path(folder))
    tasks = {function.__name__: function for function in (build, pull, bootstrap, save)}
    try:
        store.create()
        os.umask(0o022)
        tasks[task](store, **json.loads(settings))
    except (AircaskError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGTERM)


if __name__ == "__main__":
    main(*sys.argv[1:])
