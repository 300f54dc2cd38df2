import json
import re

import numpy as np
import pytest
from aircask.analysis.compare.effects import Family, effects_of
from aircask.analysis.compare.map import draw_effects
from aircask.base.errors import InputError
from aircask.cli import main
from click.testing import CliRunner

from tests.standins import made_up_netcdf as made_up
from tests.support.comparing import refusal


def ozone(factor=1.0, hours=4, shape=(2, 6, 8)):
    """It rises by the hour. The case changes the surface of one half of the grid."""
    field = np.ones((hours, *shape)) * np.arange(1, hours + 1).reshape(-1, *[1] * len(shape))
    field[:, 0, ..., : shape[-1] // 2] *= factor
    return field


def cmaq_run(folder, factor=1.0, hours=4, parent=None, changes=()):
    made_up.ioapi(folder / "out/CCTM_ACONC_20151222.nc", ozone(factor, hours))
    made_up.ioapi(folder / "out/CCTM_CGRID_20151222.nc", ozone(9, hours=1))
    record = {
        "format": 1,
        "status": "completed",
        "image": {"path": "a"},
        "command": [],
        "workdir": str(folder),
        "files": {"outputs": [{"path": f"out/{path.name}"} for path in folder.glob("out/*")]},
        "parent": parent and {"path": str(parent), "changes": changes},
    }
    (folder / "aircask-run.json").write_text(json.dumps(record))
    return folder


def test_a_case_is_set_against_the_times_that_it_shares_with_its_base(tmp_path):
    base, case = cmaq_run(tmp_path / "base"), cmaq_run(tmp_path / "case", 0.8, hours=3)
    (effect,) = effects_of(base, [case], None, {})
    keys = effect.document()
    assert (effect.title, keys["times"][-1]) == ("O3 ppmV, layer 1", "2015-12-22T02:00:00")
    assert (keys["base_series"], keys["case_series"]) == ([1, 2, 3], pytest.approx([0.9, 1.8, 2.7]))
    shares = [keys[key] for key in ("percent", "lowest_percent", "highest_percent")]
    assert shares == pytest.approx([-10, -20, 0])
    assert effects_of(base, [case], "O3", {"LAY": 2})[0].document()["percent"] == 0


def test_missing_cells_and_a_base_of_zero_are_left_out(tmp_path):
    base, case = ozone(), ozone(2)
    base[:, 0, 0, 0], case[:, 0, 1, 1] = 0, -9.999e36
    files = [made_up.ioapi(tmp_path / f"{n}.nc", one) for n, one in enumerate((base, case))]
    keys = effects_of(files[0], files[1:], None, {})[0].document()
    assert (keys["lowest_percent"], keys["highest_percent"]) == (0, 100)


def test_gchps_diagnostics_are_drawn(tmp_path):
    for name, factor in (("base", 1), ("case", 1.5)):
        made_up.gchp_diagnostics(tmp_path / name / "a.nc4", ozone(factor, shape=(2, 6, 4, 4)))
    effects = effects_of(tmp_path / "base", [tmp_path / "case"], None, {})
    assert effects[0].document()["percent"] == pytest.approx(25)
    draw_effects(Family(tmp_path / "base", effects), tmp_path / "e.svg")
    assert "Longitude" in (tmp_path / "e.svg").read_text()


def test_what_cannot_be_compared_is_refused(tmp_path):
    base = cmaq_run(tmp_path / "base")
    made_up.ioapi(tmp_path / "small/CCTM_ACONC_1.nc", ozone(shape=(2, 3, 4)))
    made_up.gchp_diagnostics(tmp_path / "gchp/a.nc4", ozone(shape=(2, 6, 4, 4)))
    for case, variable, words in (
        ("small", None, "another grid"),
        ("small", "NO2", "no output of .* has NO2"),
        ("gchp", None, "no time in common"),
        ("base", None, "the base case itself"),
        ("absent", None, "there is no .*absent"),
    ):
        with pytest.raises(InputError, match=words):
            effects_of(base, [tmp_path / case], variable, {})


def test_compare_and_the_report_show_each_case(tmp_path, aircask):
    spin_up = cmaq_run(tmp_path / "spin-up", 5)
    for name, factor in (("a-less", 0.5), ("base", 1), ("more", 1.2)):
        cmaq_run(tmp_path / name, factor, 4, spin_up, ["nodes=2", *[f"x={factor}"] * (factor != 1)])
    ran = aircask("compare", "base", "a-less", "more", "--effect=e.png", cwd=tmp_path)
    assert re.search(r"a-less .* -25.0 +-50.0 +0\n +more .* 10.0 +0 +20.0\n", ran.stdout), (
        ran.stderr
    )
    assert (tmp_path / "e.png").read_bytes().startswith(b"\x89PNG")

    ran = aircask("report", ".", "--json", "--html=page.html", cwd=tmp_path)
    (family,) = json.loads(ran.stdout)["branches"]
    assert family["base"] == "base/aircask-run.json"
    assert [round(case["percent"]) for case in family["cases"]] == [-25, 10]
    page = (tmp_path / "page.html").read_text()
    assert "Cases against base" in page
    assert "Change of the time mean" in page


def test_an_output_that_cannot_be_read_is_bad_input_and_spares_the_report(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", str(path))

    base = cmaq_run(tmp_path / "base")
    case = cmaq_run(tmp_path / "case", 2, parent=base, changes=["x=2"])
    monkeypatch.setattr("aircask.analysis.compare.effects.refuse_damaged", refuse)
    assert "Permission denied" in refusal(base, case, "--effect", tmp_path / "e.png")
    done = CliRunner().invoke(main, ["report", str(tmp_path), "--json"])
    assert done.exit_code == 0, done.output
    assert "Branches are not compared: cannot read" in json.loads(done.stdout)["notes"][-1]
