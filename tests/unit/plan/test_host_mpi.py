"""Planning a run on the host's MPI, from stand-ins for its files."""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from aircask.base.errors import AircaskError
from aircask.base.paths import shipped
from aircask.formats.fabric.files import load_fabrics
from aircask.formats.manifest import parse_manifest
from aircask.formats.options import RunRequest
from aircask.host.libraries import Loader
from aircask.host.mpi import beside, identify, read_host_mpi, usual_prefixes
from aircask.job import checks
from aircask.job.reading import parse_job
from aircask.launch.agent import Agent
from aircask.plan.facts import Facts
from aircask.plan.host_mpi import require_replaceable
from aircask.plan.mpi.hosted import HOSTED
from aircask.plan.parts import INJECTED
from aircask.plan.rendering import plan_step
from aircask.plan.run import plan_run, with_mendings
from aircask.schedulers.interface import Allocation
from aircask.schedulers.slurm import SCHEDULER as SLURM
from hypothesis import given
from hypothesis import strategies as st

from tests.standins.host_mpis import CRAY, INTEL, MPICH, standin_cray, standin_intel, standin_mpi
from tests.standins.made_up_nodes import IMAGE, MANIFEST, node
from tests.support.networks import MACHINE, elf, values

LIBMPI, LIBFABRIC = "libmpi.so.12", "libfabric.so.1"
FABRICS = load_fabrics("mpich")


def in_view(soname, *defines):
    return {soname: {"path": f"/opt/aircask/view/lib/{soname}", "defines": defines, "needs": {}}}


def mpich_image(calls=("MPI_Init",), **changes):
    mpi = {"name": "mpich", "version": "4.2.1", "needs": {}, "calls": dict.fromkeys(calls, "gchp")}
    libraries = in_view(LIBMPI) | in_view(LIBFABRIC, "FABRIC_1.5")
    document = MANIFEST | {"mpi": mpi, "libraries": libraries} | changes
    return replace(IMAGE, manifest=parse_manifest(json.dumps(document), "mpich.sif"))


def planned(*prefixes, image=None, environ=None, pmis=("pmi2",), program="./a", **asked):
    """On two nodes over TCP. With two prefixes, each node has its own under the first's name."""
    nodes = []
    for number, prefix in enumerate((prefixes * 2)[:2], 1):
        host, made_up = read_host_mpi(prefix, {}), node(number, adapters=0)
        if host and asked.get("netstack") != "image":
            found = Loader({}, Path("/")).stacks(beside(host, FABRICS["tcp-libfabric"]), None)
            own = tuple(stack for stack in found if stack.id.startswith(str(prefix)))
            made_up = replace(
                made_up, network=replace(made_up.network, stacks={"tcp-libfabric": own})
            )
        nodes.append(replace(made_up, host_mpi=host))
    request = RunRequest("mpich.sif", (program,), host_mpi=prefixes[0], **asked)
    allocation = Allocation(SLURM, "1", 2, pmis=pmis)
    around = {nodes[0].machine: None}, Path("/fsx"), {}, environ or {}
    facts = Facts(image or mpich_image(), allocation, tuple(nodes), FABRICS, *around)
    return plan_run(request, facts, {})


def bound(plan):
    return {bind.target.removeprefix(f"{INJECTED}/"): bind.source for bind in plan.nodes[0].binds}


pytestmark = pytest.mark.skipif(MACHINE != "x86_64", reason="the made-up nodes are x86-64")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (INTEL, ("intelmpi", "2021.17")),
        ("Intel(R) MPI Library 2019 Update 9 for Linux* OS", ("intelmpi", "2019.9")),
        (CRAY, ("cray-mpich", "8.1.28.2")),
        ("MVAPICH2 Version      :\t2.3.7\nMVAPICH2 Release date :\tWed", ("mvapich", "2.3.7")),
        ("MVAPICH Version:        4.1\n", ("mvapich", "4.1")),
        (MPICH, ("mpich", "4.2.3")),
        ("Open MPI v4.1.4, package: Debian OpenMPI, ident: 4.1.4", ("openmpi", "4.1.4")),
        ("FUJITSU MPI Library 4.0.0", ("", "")),
    ],
)
def test_an_mpi_is_known_by_its_own_words(text, named):
    assert identify(text) == named


@given(st.text())
def test_any_words_give_both_a_name_and_a_version_or_neither(text):
    name, version = identify(text)
    assert bool(name) == bool(version)


@pytest.fixture
def intel(tmp_path):
    prefix = standin_intel(tmp_path / "intel [1]")
    own = prefix / "opt/mpi/libfabric/lib"
    (own / "prov").mkdir(parents=True)
    (own / LIBFABRIC).write_bytes(elf(LIBFABRIC))
    for name in ("libtcp-fi.so", "librxm-fi.so", "libpsm3-fi.so"):
        (own / "prov" / name).write_bytes(elf(name, needs={LIBFABRIC: ()}))
    (prefix / "lib/libmpifort.so.12").write_bytes(elf("libmpifort.so.12"))
    return prefix


def test_intel_mpi_brings_its_libfabric_and_tuning_but_not_its_fortran(intel):
    plan = planned(intel)
    assert (str(plan.mpi), plan.mpi.library) == ("Intel MPI 2021.17", f"{INJECTED}/{LIBMPI}")
    assert bound(plan) == {
        LIBMPI: f"{intel}/lib/{LIBMPI}",
        LIBFABRIC: f"{intel}/opt/mpi/libfabric/lib/{LIBFABRIC}",
        "libtcp-fi.so": f"{intel}/opt/mpi/libfabric/lib/prov/libtcp-fi.so",
        "librxm-fi.so": f"{intel}/opt/mpi/libfabric/lib/prov/librxm-fi.so",
        "/opt/host-mpi/opt/mpi/etc": f"{intel}/opt/mpi/etc",
    }
    assert all(bind.read_only for bind in plan.nodes[0].binds)
    assert values(plan.settings)["I_MPI_OFI_LIBRARY"] == f"{INJECTED}/{LIBFABRIC}"


def test_intel_mpi_on_the_images_libfabric(intel):
    plan = planned(intel, netstack="image")
    assert LIBFABRIC not in bound(plan)
    assert values(plan.settings)["I_MPI_OFI_LIBRARY"] == f"/opt/aircask/view/lib/{LIBFABRIC}"


@pytest.mark.parametrize(("name", "value"), [("tcp", "0"), ("tcp-libfabric", "0"), ("efa", None)])
def test_mvapich_over_tcp_does_without_the_shared_context_that_crashes(name, value):
    settings = HOSTED["mvapich"]("4.1", LIBMPI, "").own_settings(load_fabrics("mpich")[name], "")
    assert values(settings).get("FI_OFI_RXM_USE_SRX") == value


def test_a_modules_variables_cannot_choose_the_network_the_cpus_or_the_pmi(intel):
    environ = {
        "I_MPI_ROOT": str(intel),
        "I_MPI_OFI_PROVIDER": "sockets",
        "I_MPI_PIN": "on",
        "I_MPI_PMI_LIBRARY": "/usr/lib64/libpmi2.so",
    }
    plan = planned(intel, environ=environ)
    assert [values(plan.settings)[name] for name in environ] == ["/opt/host-mpi", None, "off", None]
    assert [name for name in environ if name in " ".join(plan.notes)] == list(environ)[1:]


def for_gchp(plan, root):
    """The plan's variables, once an agent has run the hook. `root` stands in for the image."""

    def shell(script, *arguments, stdin):
        command = ["sh", "-c", script.replace("root= ", f"root='{root}' "), "sh", *arguments]
        return subprocess.run(command, input=stdin, text=True, capture_output=True)

    (root / "opt/aircask/bin").mkdir(parents=True, exist_ok=True)
    (root / "opt/aircask/bin/mpiexec.hydra").touch()
    agent = mock.Mock(_state_path=shipped("hooks"), container=mock.Mock(shell=shell))
    mendings = Agent.mendings(agent, plan.command[0], plan.mpi.name)
    return values(with_mendings(plan, mendings, {}).settings)


def test_gchp_gets_what_its_manual_asks_for_unless_the_user_has_chosen(
    intel, tmp_path, monkeypatch
):
    def adjusted(**how):
        found = for_gchp(planned(intel, **how), tmp_path)
        return {name: value for name, value in found.items() if "ADJUST" in name}

    assert adjusted() == {}
    by_its_name = adjusted(program="./gchp")
    (tmp_path / "opt/aircask/bin/gchp").touch()
    assert adjusted() == by_its_name
    assert adjusted() == {"I_MPI_ADJUST_ALLREDUCE": "12", "I_MPI_ADJUST_GATHERV": "3"}
    monkeypatch.setenv("I_MPI_ADJUST_ALLREDUCE", "1")
    assert adjusted() == {"I_MPI_ADJUST_GATHERV": "3"}


def test_each_mpi_gets_only_its_own_settings_for_steady_sums(intel, tmp_path):
    def steady(prefix):
        plan = planned(prefix, program="gchp", pmis=("pmi2", "cray_shasta"))
        return {name for name in for_gchp(plan, tmp_path) if re.search("CBWR|NO_SMP", name)}

    standin_mpi(tmp_path / "mpich/lib" / LIBMPI, MPICH)
    assert steady(tmp_path / "mpich") == set()
    assert steady(intel) == {"I_MPI_CBWR"}
    cray = standin_cray(tmp_path / "cray")
    assert steady(cray) == {"MPICH_ALLREDUCE_NO_SMP", "MPICH_REDUCE_NO_SMP"}


@pytest.mark.parametrize(("inherited", "notes"), [("tcp", 0), ("verbs", 1)])
def test_a_note_names_the_provider_that_intel_mpi_really_gets(intel, inherited, notes):
    plan = planned(intel, environ={"FI_PROVIDER": inherited})
    said = [note for note in plan.notes if "FI_PROVIDER=" in note]
    assert (plan.fabric.provider, len(said)) == ("tcp", notes)
    assert all("is replaced by tcp:" in note for note in said)


def test_cray_mpich_brings_its_own_pmi_and_starts_under_its_plug_in(tmp_path):
    plan = planned(standin_cray(tmp_path), pmis=("pmi2", "cray_shasta"))
    assert {*bound(plan)} == {LIBMPI, LIBFABRIC, "libpmi.so.0", "libpmi2.so.0", "libpals.so.0"}
    assert bound(plan)[LIBMPI] == f"{tmp_path}/lib/libmpi_gnu_123.so.12"
    assert "--mpi=cray_shasta" in plan_step(plan, Path("/step")).command
    assert values(plan.settings)["MPICH_OFI_USE_PROVIDER"] == "tcp;ofi_rxm"


@pytest.mark.parametrize("how", [{}, {"pmis": ("cray_shasta",), "launcher": "mpirun"}])
def test_cray_mpich_is_never_left_to_the_images_mpirun(tmp_path, how):
    with pytest.raises(AircaskError, match=r"Cray MPICH 8.1.28.2 starts only under srun"):
        planned(standin_cray(tmp_path), **how)


@pytest.mark.parametrize(
    ("made", "words"),
    [
        ({"said": "Open MPI v5.0.7, package"}, "Open MPI 5.0.7 .* interface is not MPICH's"),
        ({"said": "FUJITSU MPI Library 4.0.0"}, "known to be safe: FUJITSU MPI Library 4.0.0"),
        ({"said": "MVAPICH2 Version : 2.3.7"}, "only 3.0 and later"),
        ({"said": INTEL, "needs": ()}, "tuning files .* are missing"),
        ({"needs": ("libucp.so.0",)}, "built without libfabric"),
        ({"needs": (LIBFABRIC, "libpmi2.so.0")}, "starts through libpmi2.so.0"),
        ({"functions": ("MPI_Send",)}, "lacks MPI_Init, which the image's gchp uses"),
    ],
)
def test_what_is_not_safe_is_refused(tmp_path, made, words):
    standin_mpi(tmp_path / "lib" / LIBMPI, **{"said": MPICH} | made)
    with pytest.raises(AircaskError, match=words):
        planned(tmp_path)


def test_one_that_needs_a_newer_glibc(intel):
    with pytest.raises(
        AircaskError, match=r"libmpi.so.12 needs glibc 2.2.5, and the image has 2.1"
    ):
        planned(intel, image=mpich_image(glibc="2.1"))


def test_it_may_not_slip_in_another_libfabric_than_the_one_that_was_chosen(tmp_path):
    standin_mpi(tmp_path / "lib" / LIBMPI, MPICH, needs={LIBFABRIC: ("FABRIC_1.8",)})
    assert bound(planned(tmp_path))[LIBFABRIC] == f"{tmp_path}/lib/{LIBFABRIC}"
    with pytest.raises(
        AircaskError, match=r"FABRIC_1.8 of .*, which the image's libfabric.so.1 lacks"
    ):
        planned(tmp_path, netstack="image")


def test_one_that_does_not_load_on_the_host(tmp_path):
    standin_mpi(tmp_path / "lib" / LIBMPI, MPICH, needs=(LIBFABRIC, "libgone.so.3"))
    (tmp_path / "lib/libgone.so.3").unlink()
    with pytest.raises(AircaskError, match=r"does not load.*libgone.so.3"):
        planned(tmp_path)


def test_every_node_must_have_the_very_same(intel, tmp_path):
    with pytest.raises(AircaskError, match=r"has no libmpi.so.12 on n2"):
        planned(intel, tmp_path)
    rebuilt = standin_intel(tmp_path / "rebuilt", functions=("MPI_Init", "MPI_Send"))
    with pytest.raises(AircaskError, match="the nodes differ in the MPI"):
        planned(intel, rebuilt)


def test_a_file_that_is_no_library(tmp_path):
    (tmp_path / LIBMPI).write_text("INPUT(libmpi.so.12.0)")
    assert read_host_mpi(tmp_path, {}) is None


def test_an_open_mpi_image_is_refused():
    with pytest.raises(AircaskError, match=r"the image has Open MPI 5.0.7"):
        require_replaceable(IMAGE.manifest)


def test_a_job_is_checked_before_the_queue(intel, tmp_path, monkeypatch):
    def found(image, folder):
        monkeypatch.setattr(checks, "open_image", lambda _: image)
        keys = {"model": "command", "image": "x.sif", "command": ["true"], "host_mpi": str(folder)}
        results, _ = checks.check_job(parse_job(keys, tmp_path, "job.toml"), here=True)
        return [check.status for check in results if check.name == "host MPI"]

    assert found(IMAGE, intel) == ["fail"]
    assert found(mpich_image(), tmp_path) == ["warn"]
    assert found(mpich_image(), intel) == []


def test_each_mpi_is_found_once(intel, tmp_path):
    cray = standin_cray(tmp_path / "opt/cray/pe/mpich/8.1.28/ofi/gnu/12.3")
    environ = {"I_MPI_ROOT": str(intel), "LD_LIBRARY_PATH": f":{intel}/lib:lib"}
    assert list(usual_prefixes(environ, tmp_path)) == [intel, cray]
