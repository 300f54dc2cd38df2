"""How the time of `aircask compare` grows with the number of files in two folders.

Run from the checkout's top: .venv/bin/python -m benchmarks.compare_folders
TMPDIR=/dev/shm keeps the disk out of it.
"""

import argparse
import hashlib
import json
import math
import sys
import tempfile
from pathlib import Path

from benchmarks.report_reading import measure

RECORD = "aircask-run.json"
FILES_PER_RESULT = 20
STARTING: dict[str, float] = {}  # the seconds of the first and smallest comparison of each kind


def grow(folder: Path, start: int, stop: int, outputs: list[dict]) -> None:
    """Most are the logs of ranks, which are passed over. The others are results, and are read."""
    for number in range(start, stop):
        day = f"day{number // 1000}"
        if not number % 1000:
            (folder / day).mkdir(parents=True)
        is_log = number % FILES_PER_RESULT
        name = f"{day}/{'CTM_LOG_' if is_log else 'sum'}{number}"
        content = b"" if is_log else f"{number}\n".encode()
        with open(f"{folder}/{name}", "wb", buffering=0) as file:  # noqa: PTH123
            file.write(content)
        outputs.append({"path": name, "sha256": hashlib.sha256(content).hexdigest()})


def write_record(folder: Path, outputs: list[dict]) -> None:
    record = {"format": 1, "status": "completed", "image": {"path": "none"}, "command": ["none"]}
    (folder / RECORD).write_text(
        json.dumps(record | {"workdir": str(folder), "files": {"outputs": outputs}})
    )


def show(name: str, paths: list[Path], files: int) -> None:
    _, cpu, peak, printed = measure([sys.executable, "-m", "aircask", "compare", *paths])
    assert (
        printed.splitlines()[-1]
        .decode()
        .startswith(f"identical: {math.ceil(files / FILES_PER_RESULT):,} file")
    )
    each = (cpu - STARTING.setdefault(name, cpu)) / files * 1e6
    print(f"{name:20} {files:7,} {cpu:7.2f} {peak:9.0f} {each:6.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[2000, 20_000, 200_000])
    counts = [2, *sorted(parser.parse_args().files)]
    with tempfile.TemporaryDirectory() as scratch:
        sides: dict[Path, list[dict]] = {Path(scratch, name): [] for name in "ab"}
        print("compared              files   CPU, s  peak, MB  microseconds a file, beyond 2 files")
        for before, count in zip([0, *counts], counts, strict=False):
            for folder, outputs in sides.items():
                (folder / RECORD).unlink(missing_ok=True)
                grow(folder, before, count, outputs)
            show("plain folders", list(sides), count)
            for folder, outputs in sides.items():
                write_record(folder, outputs)
            show("folders with records", list(sides), count)
            show("records", [folder / RECORD for folder in sides], count)


if __name__ == "__main__":
    main()
