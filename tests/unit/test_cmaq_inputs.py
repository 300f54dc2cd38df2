"""What a CMAQ day reads, and the checks of it."""

import re
from datetime import date

import pytest

from aircask._models.cmaq import MODEL as CMAQ
from aircask._models.cmaq.benchmarks import load_benchmarks
from aircask._models.cmaq.forecast import forecast_script
from aircask._models.cmaq.layout import Layout
from aircask._models.cmaq.stock_script import StockScript
from tests.standins.cmaq import CORNERS, FIRST_DAY, Case, write_header

SECOND_DAY = date(2019, 1, 1)


@pytest.fixture
def case(tmp_path):
    return Case(tmp_path)


def findings(case, status="fail"):
    checks = [c for c in CMAQ.check(case.job, None) if c.name in ("inputs", "grid", "times")]
    return "\n".join(f"{check.detail}. {check.fix}" for check in checks if check.status == status)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("GRID_NAME TINY", "GRID_NAME WIDE", "has 25 x 25 cells .* WIDE has 396 x 246 cells"),
        ("GRID_NAME TINY", "GRID_NAME NONE", "no grid NONE"),
        ("CTM_ABFLUX N", "CTM_ABFLUX Y", "E2C_SOIL for 2018-12-31: there is no .*not_needed.nc"),
        ("SYM_DATE_001 T", "SYM_DATE_001 F", "STK_EMIS_001 .* holds 2016-01-05 00:00 to"),
        ("2019-01-01", "2019-01-02", "BNDY_CONC_1 for 2019-01-02: there is no"),
        ("2019-01-01", "2019-12-31", "1,082 more inputs are missing"),
        ("NEW_START TRUE", "NEW_START T", "INIT_CONC_1 for 2018-12-31: there is no .*20181230"),
    ],
)
def test_faults_in_the_script(case, old, new, words):
    assert re.search(words, findings(case.edit(old, new)))


@pytest.mark.parametrize(
    ("name", "header", "words"),
    [
        (
            "BCON_20181231.nc",
            {"day": FIRST_DAY, "STIME": 10000},
            r"BNDY_CONC_1 \(/\S+/BCON_20181231.nc\) holds 2018-12-31 01:00 to 2019-01-01 01:00, "
            "and the run needs 2018-12-31 00:00 to 2019-01-01 00:00",
        ),
        ("BCON_20190101.nc", {"day": SECOND_DAY, "NCOLS": 26}, "BNDY_CONC_1 .* has 26 x 25"),
        ("METCRO3D_20190101.nc", {"day": SECOND_DAY, "records": 24}, "to 2019-01-01 23:00, and"),
        ("METCRO3D_20181231.nc", {"day": FIRST_DAY, "P_ALP": 30.0}, "has the projection 2 30 45"),
        ("METDOT3D_20181231.nc", {"day": FIRST_DAY}, "MET_DOT_3D .* has 25 x 25"),
        ("METDOT3D_20181231.nc", {"day": FIRST_DAY, "records": 0, **CORNERS}, "holds no records"),
        ("ICON.nc", {"day": SECOND_DAY, "records": 1}, "holds 2019-01-01 00:00, and the run needs"),
        ("ICON.nc", {"NLAYS": 44}, "has 44 layers, and MET_CRO_3D has 35"),
        ("OCEAN.nc", {"XORIG": 1806000.0, "NCOLS": 99}, "OCEAN_1 .* from \\(1806000, 240000\\)"),
        ("OCEAN.nc", {"XORIG": float("-inf")}, "OCEAN_1 .* from \\(-inf, 240000\\)"),
        ("OCEAN.nc", {"XCELL": "wide"}, "damaged header"),
    ],
)
def test_faults_in_the_inputs(case, name, header, words):
    write_header(case.inputs / name, **header)
    assert re.search(words, findings(case))


def test_a_user_who_knows_better_can_turn_the_headers_check_off(case):
    write_header(case.inputs / "ICON.nc", NLAYS=44)
    assert findings(case.write_job(cmaq={"check_headers": False})) == ""


@pytest.mark.parametrize(
    ("name", "last_day", "streams", "meteorology"),
    [
        ("12LISTOS", "2018-08-07", 4, "met/mcip/METCRO3D_CMAS_12km_listos_2018-08-07.nc"),
        ("12NE3", "2018-07-02", 1, "METCRO3D_20180702.nc"),
        ("12US2", "2015-12-23", 9, "MCIP/METCRO3D.12US2.35L.151223"),
        ("12US1", "2017-12-23", 10, "met/WRFv4.3.3_LTNG_MCIP5.3.3_compressed/METCRO3D_20171223.nc"),
    ],
)
def test_each_benchmarks_script(case, name, last_day, streams, meteorology):
    stock, benchmark = StockScript("stock.csh", case.script.read_text()), load_benchmarks()[name]
    stock.choose_case(benchmark, benchmark.days, Layout(4, 3))
    stock.choose_output(full=False)
    first, *_, last = forecast_script(stock.text, case.script, {}).days
    assert (last.label, last.count("N_EMIS_PT"), last.line.ranks) == (last_day, streams, 12)
    assert last.file("MET_CRO_3D") == f"{case.home}/data/{name}/{meteorology}"
    assert first.file("INIT_CONC_1").endswith(benchmark.initial or "ICON.nc")
    assert "/CCTM_CGRID_v55_gcc_Bench_" in last.file("INIT_CONC_1")
    assert len(last.value("CONC_SPCS").split()) == 12
