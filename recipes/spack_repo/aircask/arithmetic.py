"""Keep the results that a build by upstream's own instructions gives.

Spack adds its target's -march to every command. That brings fused multiply-add, and gfortran
then also calls other variants of glibc's vector exp, log and pow, which round differently.
-ffp-contract=off would undo only the first, so the target is not added at all.
"""


def leave_out_target(env):
    for language in ("CC", "CXX", "FORTRAN"):
        env.unset(f"SPACK_TARGET_ARGS_{language}")


def target_flags(spec):
    """For where upstream itself names a CPU, which is that of the build host."""
    return spec.target.optimization_flags("gcc", str(spec["fortran"].version))
