"""setCommonRunSettings.sh before the queue: in a real container, on a copy."""

from aircask._models.gchp.preview import preview
from tests.integration.test_data import content
from tests.standins.gchp import SCRIPT, Case


def test_the_script_changes_only_the_copy_whatever_path_it_takes(image, tmp_path):
    case = Case(tmp_path / "run,1:a", image=str(image)).edit(SCRIPT, "2G=false", "2G=true")
    (tmp_path / "common.sh").write_text("echo from the folder above\n")
    (case.folder / "HEMCO_Config.rc").rename(tmp_path / "shared.rc")
    (case.folder / "HEMCO_Config.rc").symlink_to("../shared.rc")
    (case.folder / "OutputDir/result").write_text("a result\n")
    lines = [
        ". ../common.sh; cat OutputDir/result",
        f"echo '# added' >>'{case.folder}/ExtData.rc'; echo '# added' >>HEMCO_Config.rc",
        "rm -f OutputDir/result ../common.sh HcoDir/source.nc job.toml 2>/dev/null",
    ]
    case.edit(SCRIPT, "NX=\n", "\n".join(["NX=", *lines, ""]))
    before = content(tmp_path)

    seen = preview(case.job)
    assert seen.notes == [f"{SCRIPT} says: from the folder above", f"{SCRIPT} says: a result"]
    assert seen.rundir.reads_yaml_inputs
    for name in ("ExtData.rc", "HEMCO_Config.rc"):
        assert seen.rundir.text(name).endswith("# added\n")
    assert content(tmp_path) == before
