from spack.package import *
from spack_repo.builtin.packages.fiat.package import Fiat as Upstream
from spack_repo.debian_sources.mirror import source


class Fiat(Upstream):
    version("1.4.1-debian", **source("fiat-ecmwf"))
