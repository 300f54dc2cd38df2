"""Solve every out-of-date lock again. Arguments, such as --base, go to `aircask build`."""

import subprocess
import sys

from aircask.image.build.recipe import image_names
from aircask.image.build.request import Request
from aircask.image.build.spack import shipped_locks


def main() -> None:
    for name in image_names():
        for lock in shipped_locks(name):
            if lock.is_current(Request(name, target=lock.target, mpi=lock.mpi, lock_only=True)):
                print(f"{lock.file} is up to date", flush=True)
                continue
            series = ("--openmpi", lock.openmpi) if lock.openmpi else ()
            choices = ("--target", lock.target, "--mpi", lock.mpi, *series)
            build = ("build", name, *choices, "--lock-only", "-o", lock.file, *sys.argv[1:])
            if status := subprocess.run([sys.executable, "-m", "aircask", *build]).returncode:
                sys.exit(status)


if __name__ == "__main__":
    main()
