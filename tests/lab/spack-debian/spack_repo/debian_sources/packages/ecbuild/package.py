from spack.package import *
from spack_repo.builtin.packages.ecbuild.package import Ecbuild as Upstream
from spack_repo.debian_sources.mirror import source


class Ecbuild(Upstream):
    version("3.10.0-debian", **source("ecbuild"))
