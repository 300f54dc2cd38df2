"""Description files, as Python and as the image's hook read them."""

import shutil
import subprocess
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aircask._errors import InputError
from aircask._fabrics import load_fabrics
from aircask._paths import shipped
from aircask._plan.fabric import rank_network
from tests.unit.networks import (  # noqa: F401
    KINDS,
    Node,
    plan,
    site,
    two_nodes,
    values,
    with_cray_libfabric,
)

# ruff: noqa: F811
JOB = {"SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_NUM_TASKS": "4", "PMIX_RANK": "0"}
MINIMAL = 'format = 1\nenv.OMPI_MCA_pml = "cm"\n'
OMNI_PATH = """\
# A site's own fabric.
format = 1
summary = "Omni\u00a0Path"
priority = 75  # above verbs
device_class = "infiniband"
drivers = [
    "qib",  # the older one ]
    'hfi1',
]
provider = "verbs"

[env]
OMPI_MCA_pml = "cm"
FI_PROVIDER = 'a "b" $(c) # d'
"""


def hook(node, site, environ, command="program", shell="sh"):
    """What the hook changes, and what it says. With no PATH it could not run any program."""
    script = '_aircask_hooks=$HOOKS _aircask_root=$ROOT; . "$HOOKS/image-env.sh"; exec "$ENV0" -0'
    fixed = {"HOOKS": str(shipped("hooks")), "ROOT": str(node.root), "ENV0": shutil.which("env")}
    environ = environ | fixed | {"PATH": "/nowhere", "AIRCASK_CONFIG": str(site.parent)}
    argv = [shutil.which(shell), "-euc", script, "sh", command]
    done = subprocess.run(argv, env=environ, capture_output=True, text=True, check=True)
    after = dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)
    changed = {name: value for name, value in after.items() if environ.get(name) != value}
    return {k: v for k, v in changed.items() if k not in ("PWD", "SHLVL", "_")}, done.stderr


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_hook_chooses_as_the_planner_does(tmp_path, site, kind, shell):
    equip, fabric, fault = KINDS[kind]
    nodes = two_nodes(tmp_path, lambda node: with_cray_libfabric(equip(node)))
    changed, said = hook(nodes["node1"], site, JOB, shell=shell)
    if fault:
        assert changed["OMPI_MCA_pml"] == f"aircask:{fabric}-is-present-but-unusable"
        assert fault in said and "AIRCASK_FABRIC=tcp" in said
        return
    made = plan(nodes)
    wanted = values(made.settings) | {"PMIX_MCA_gds": "hash"}
    if fabric != "tcp":
        wanted |= values(rank_network(made, "node1", 0, [0]).settings[:1])
    assert changed == wanted
    assert ("aircask run" in said) if fabric == "slingshot" else not said


@pytest.mark.parametrize(
    ("environ", "command", "btl", "pml"),
    [
        ({}, "cat", "self,vader", "ob1"),
        (JOB | {"SLURM_STEP_NUM_NODES": "1"}, "a", "self,vader", "ob1"),
        ({"SLURM_JOB_NUM_NODES": "2"}, "mpirun", "self,vader,ofi", "^ucx"),
        (
            {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"},
            "a",
            "self,vader",
            "ob1",
        ),
        ({"PMIX_RANK": "0"}, "a", "self,vader,ofi", "^ucx"),
        (JOB | {"AIRCASK_FABRIC": "auto"}, "a", "self,vader,ofi", "^ucx"),
        (JOB | {"AIRCASK_FABRIC": "tcp"}, "a", "self,vader,tcp", "ob1"),
        (JOB | {"AIRCASK_RANKS": "0"}, "a", None, None),
        (JOB | {"PMIX_RANK": ""}, "a", None, "aircask:start-this-with-srun---mpi=pmix"),
        (JOB | {"PMIX_RANK": ""}, "/usr/bin/mpirun", "self,vader,ofi", "^ucx"),
        (JOB | {"AIRCASK_FABRIC": "x y"}, "a", None, "aircask:no-readable-description"),
        (JOB | {"AIRCASK_FABRIC": "infiniband"}, "a", "self,vader", "aircask:this-node-has-no"),
    ],
)
def test_the_hook_follows_the_way_of_starting(tmp_path, site, environ, command, btl, pml):
    changed, _ = hook(Node(tmp_path).efa(), site, environ, command)
    assert changed.get("OMPI_MCA_btl") == btl
    assert changed["OMPI_MCA_pml"].startswith(pml) if pml else not changed


@pytest.mark.parametrize(
    ("name", "value", "stands_back"),
    [
        ("FI_PROVIDER", "efa", False),
        ("OMPI_MCA_pml", "cm", False),
        ("OMPI_MCA_btl", "^openib,tcp", False),
        ("OMPI_MCA_osc", "sm", False),
        ("FI_EFA_IFACE", "other", False),
        ("FI_PROVIDER", "tcp", True),
        ("OMPI_MCA_pml", "ob1", True),
        ("OMPI_MCA_pml", "^cm", True),
        ("OMPI_MCA_btl", "self,tcp", True),
        ("OMPI_MCA_mtl_ofi_provider_exclude", "shm", True),
    ],
)
def test_the_hook_respects_the_user_and_is_not_silent(tmp_path, site, name, value, stands_back):
    changed, said = hook(Node(tmp_path).efa(), site, JOB | {name: value})
    assert name not in changed
    assert ("OMPI_MCA_mtl" not in changed) == stands_back == (f"{name}={value} is set" in said)


def test_the_hook_speaks_once_on_each_node_of_a_parallel_job(tmp_path, site):
    node = Node(tmp_path).efa(state="DOWN")
    assert hook(node, site, JOB | {"SLURM_LOCALID": "0"})[1].count("\n") == 1
    assert hook(node, site, JOB | {"SLURM_LOCALID": "1"})[1] == ""
    assert hook(node, site, {"SLURM_JOB_NUM_NODES": "2"}, "cat")[1] == ""


@pytest.mark.parametrize(("mapping", "apart"), [("0 0 4294967295", False), ("  9  9  1", True)])
def test_the_hook_keeps_ucx_within_a_user_namespace(tmp_path, site, mapping, apart):
    node = Node(tmp_path).mellanox("a").mellanox("b").write("proc/self/uid_map", mapping)
    changed, _ = hook(node, site, JOB)
    assert changed["UCX_TLS"] == ("^tcp,cma" if apart else "^tcp")
    assert changed.get("UCX_POSIX_USE_PROC_LINK") == ("n" if apart else None)
    assert changed["UCX_NET_DEVICES"] == "a:1,b:1"


@pytest.mark.parametrize(
    ("offered", "inherited", "final"),
    [("munge,native", "", "native"), ("munge", "", None), ("munge,native", "munge", "native")],
)
def test_the_hook_reconciles_pmix_security(tmp_path, site, offered, inherited, final):
    environ = {"PMIX_SECURITY_MODE": offered, "PMIX_MCA_psec": inherited}
    changed, said = hook(Node(tmp_path), site, JOB | environ)
    assert changed.get("PMIX_MCA_psec") == final
    assert ("replaced by native" in said) == bool(inherited)


@pytest.mark.parametrize(
    ("command", "inherited", "changed"),
    [
        ("wrf", "", None),
        ("/fsx/run/gchp", "", "^han"),
        ("gchp", "^hcoll", "^hcoll,han"),
        ("gchp", "^han,ucc", None),
        ("gchp", "han,tuned,libnbc,basic,self", None),
    ],
)
def test_the_hook_runs_gchp_without_han(tmp_path, site, command, inherited, changed):
    settings, _ = hook(Node(tmp_path), site, {"OMPI_MCA_coll": inherited}, command)
    assert settings.get("OMPI_MCA_coll") == changed


def test_the_hook_keeps_tcp_off_container_bridges(tmp_path, site):
    node = Node(tmp_path).interface("docker0", "172.17.0.1/16")
    assert hook(node, site, JOB)[0]["OMPI_MCA_btl_tcp_if_exclude"] == "lo,docker0"
    chosen = JOB | {"OMPI_MCA_btl_tcp_if_include": "eth0"}
    assert "OMPI_MCA_btl_tcp_if_exclude" not in hook(node, site, chosen)[0]


@pytest.mark.parametrize(
    "saved",
    [
        OMNI_PATH,
        OMNI_PATH.replace("\n", "\r\n"),
        OMNI_PATH.rstrip(),
        "\ufeff" + OMNI_PATH.partition("\n")[2].replace(" = ", "\t=\t"),
    ],
    ids=["plain", "crlf", "no-last-newline", "bom-and-tabs"],
)
def test_a_new_fabric_is_one_file(tmp_path, site, saved):
    def equip(node):
        node.mellanox("hfi1_0", link_layer="Ethernet")
        node.remove(f"{node.last_card}/driver").link(f"{node.last_card}/driver", "sys/hfi1")
        node.write(f"{node.last_card}/uevent", "DRIVER=hfi1")

    (site / "omni-path.toml").write_bytes(saved.encode())
    nodes = two_nodes(tmp_path, equip)
    made = plan(nodes)
    assert (made.name, values(made.settings)["FI_PROVIDER"]) == ("omni-path", 'a "b" $(c) # d')
    assert hook(nodes["node1"], site, JOB) == (values(made.settings) | {"PMIX_MCA_gds": "hash"}, "")


def test_a_site_replaces_a_shipped_file(tmp_path, site):
    (site / "verbs.toml").write_text(MINIMAL + 'device_class = "infiniband"')
    nodes = two_nodes(tmp_path, Node.soft_roce)
    assert plan(nodes).name == "tcp"
    assert hook(nodes["node1"], site, JOB)[0]["OMPI_MCA_pml"] == "ob1"


def test_the_hook_does_not_pass_over_a_file_that_it_cannot_read(tmp_path, site):
    (site / "efa.toml").write_text(MINIMAL.replace("format = 1", "format = 2"))
    changed, said = hook(Node(tmp_path).efa(), site, JOB)
    assert changed["OMPI_MCA_pml"].startswith("aircask:no-readable-description")
    assert "'efa'" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "does not state its format"),
        ("format = 2\nnovel = 1", "has format 2, and this aircask reads up to 1"),
        ("format = 1", "does not set env.OMPI_MCA_pml"),
        ('format = 1\nenv.OMPI_MCA_pml = "^ucx"', "which pml the ranks must end up with"),
        (MINIMAL + 'driver = ["efa"]', "unknown key 'driver'. Did you mean drivers"),
        (MINIMAL + 'drivers = "efa"', "drivers must be a list"),
        (MINIMAL + "priority = true", "priority must be a whole number"),
        (MINIMAL + 'pci_ids = ["0x1D0F"]', "pci_ids must be a list such as"),
        (MINIMAL + "env.FI_UNIVERSE_SIZE = 8", "env must be lines such as"),
        (MINIMAL + 'env."A B" = "c"', "env must be lines such as"),
        (MINIMAL + "keep.A = '('", "keep must be"),
        (MINIMAL + 'counter."a" = 0', "counter must be"),
        (MINIMAL + 'library_dirs = ["lib"]', "absolute paths"),
        (MINIMAL + 'with_host_library = "x"', "there is no such fabric"),
        (MINIMAL + 'plugins = ["ucx/*"]', "no plugin_variable"),
        (MINIMAL + 'device_class = "InfiniBand"', "device_class must be a folder of /sys/class"),
        (MINIMAL + 'link_layer = "infiniband"', 'must be "InfiniBand" or "Ethernet"'),
        (MINIMAL + "drivers = [", "not valid TOML"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(site, text, message):
    (site / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message) as error:
        load_fabrics()
    assert "mine.toml" in error.value.message


def test_the_hook_refuses_a_file_that_has_lost_its_choice_of_pml(tmp_path, site):
    text = (shipped("hooks") / "fabrics/efa.toml").read_text()
    (site / "efa.toml").write_text(text.replace('env.OMPI_MCA_pml = "^ucx"', ""))
    node = Node(tmp_path / "node")
    node.efa()
    settings, said = hook(node, site, JOB)
    assert settings["OMPI_MCA_pml"] == "aircask:no-readable-description-of-the-fabric"
    assert "cannot read a description of the fabric 'efa'" in said


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_no_edit_of_a_file_gives_a_traceback_or_stops_a_command(tmp_path, site, data):
    text = (shipped("hooks") / "fabrics/efa.toml").read_text()
    start = data.draw(st.integers(0, len(text)))
    typed = data.draw(st.text("ab1=\"'[]{}.,#*/\\$`() \n", max_size=4))
    (site / "efa.toml").write_text(
        text[:start] + typed + text[start + data.draw(st.integers(0, 9)) :]
    )
    node = Node(tmp_path / "node")
    if not (node.root / "dev").exists():
        node.efa()
    with suppress(InputError):
        assert node.read().adapters[0].driver == "efa"
    assert "OMPI_MCA_pml" in hook(node, site, JOB)[0]
