from spack.package import *
from spack_repo.builtin.packages.ectrans.package import Ectrans as Upstream
from spack_repo.debian_sources.mirror import source


class Ectrans(Upstream):
    version("1.5.1-debian", **source("ectrans"))


# The builtin recipe downloads a patch for 1.5.1.
Ectrans.patches = {
    when: [patch for patch in patches if not hasattr(patch, "url")]
    for when, patches in Ectrans.patches.items()
}
