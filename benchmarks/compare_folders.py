"""How the time of `aircask compare` grows with the number of files in two folders.

Run from the checkout's top: .venv/bin/python -m benchmarks.compare_folders
"""

import argparse
import hashlib
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.report_reading import measure

RECORD = "aircask-run.json"


def grow(folder: Path, start: int, stop: int, outputs: list[dict]) -> None:
    """Half are the logs of ranks, which are passed over, and half are results, which are read."""
    for number in range(start, stop):
        kind = "CTM_LOG_" if number % 2 else "sum"
        path, content = folder / f"day{number // 1000}/{kind}{number}", f"{number}\n".encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        checksum = hashlib.sha256(content).hexdigest()
        outputs.append({"path": str(path.relative_to(folder)), "sha256": checksum})


def write_record(folder: Path, outputs: list[dict]) -> None:
    record = {"format": 1, "status": "completed", "image": {"path": "none"}, "command": ["none"]}
    (folder / RECORD).write_text(json.dumps(record | {"files": {"outputs": outputs}}))


def cpu_seconds(paths: list[Path], files: int) -> tuple[float, float]:
    _, cpu, peak, printed = measure([sys.executable, "-m", "aircask", "compare", *paths])
    assert printed.splitlines()[-1].decode().startswith(f"identical: {files // 2:,} file")
    return cpu, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[2000, 20_000, 200_000])
    counts = [2, *sorted(parser.parse_args().files)]
    with tempfile.TemporaryDirectory() as scratch:
        sides: dict[Path, list[dict]] = {Path(scratch, name): [] for name in "ab"}
        starting: dict[str, float] = {}
        print("compared              files   CPU, s  peak, MB  microseconds a file, beyond 2 files")
        for before, count in zip([0, *counts], counts, strict=False):
            for folder, outputs in sides.items():
                (folder / RECORD).unlink(missing_ok=True)
                grow(folder, before, count, outputs)
            rows = {"plain folders": cpu_seconds(list(sides), count)}
            for folder, outputs in sides.items():
                write_record(folder, outputs)
            rows["folders with records"] = cpu_seconds(list(sides), count)
            rows["records"] = cpu_seconds([folder / RECORD for folder in sides], count)
            for name, (cpu, peak) in rows.items():
                each = (cpu - starting.setdefault(name, cpu)) / count * 1e6
                print(f"{name:20} {count:7,} {cpu:7.2f} {peak:9.0f} {each:6.0f}", flush=True)


if __name__ == "__main__":
    main()
