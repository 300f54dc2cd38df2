import hashlib
from pathlib import Path

from spack.package import *
from spack_repo.aircask.packages.ipm.package import Ipm as Stock

ARCHIVE = Path(__file__).with_name("source.tar")


class Ipm(Stock):
    """Our recipe, on the stand-in's source."""

    version(
        "2.0.6",
        url=ARCHIVE.as_uri(),
        sha256=hashlib.sha256(ARCHIVE.read_bytes()).hexdigest(),
    )
