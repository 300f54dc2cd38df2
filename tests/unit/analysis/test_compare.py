"""`aircask compare`, on made-up files and records."""

# ruff: noqa: E501  (a table reads best with one case to a line)
import math
import os

import netCDF4
import numpy as np
import pytest
from aircask.analysis.compare import map as maps
from aircask.analysis.compare import places, values
from aircask.analysis.compare.dataset import Variable, opened
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.standins.made_up_netcdf import gchp_diagnostics, gchp_restart, ioapi, write
from tests.support.comparing import compare, invoke, refusal

NAN, INF = math.nan, math.inf
FILL, MARKS = netCDF4.default_fillvals["f4"], {"missing_value": [-1, -2]}
HOURS, AXIS = {"units": "hours since 1900-01-01"}, {"dimensions": ("v",)}
f4, f8, i2 = np.float32, np.float64, np.int16


pytestmark = pytest.mark.usefixtures("here")


def variable(result, name):
    return next(v for file in result["files"] for v in file["variables"] if v["name"] == name)


def pair(folder, a, b):
    """A time stamp keeps their bytes apart, so that the values are read."""
    stamps = ("2026-01-01T10:00:00Z", "2026-03-04T11:12:13Z")
    return [
        write(folder / f"{name}.nc", {"v": given}, {"history": stamp, "note": f"made {stamp}"})
        for name, given, stamp in zip("ab", (a, b), stamps, strict=True)
    ]


def packed(stored, scale, **keys):
    return i2(stored), {"scale_factor": scale, **keys}


# fmt: off
VERDICTS = {
    "the same": (f4([1, 2]), f4([1, 2]), "", "identical"),
    "signed zero": (f8([0.0]), f8([-0.0]), "", "identical"),
    "last bit": (f4([1]), np.nextafter(f4([1]), 2), "", "roundoff"),
    "too much for a double": (f8([1]), f8([1 + 1e-7]), "", "different"),
    "little for a double": (f8([1]), f8([1 + 1e-13]), "", "roundoff"),
    "double beside single": (f8([0.1]), f4([0.1]), "", "roundoff"),
    "a trace beside a large value": (f4([1e9, 1e-20]), f4([1e9, 2e-20]), "", "different"),
    "atol": (f4([1e9, 1e-20]), f4([1e9, 2e-20]), "--atol=1e-19", "roundoff"),
    "rtol": (f4([100]), f4([101]), "--rtol=0.01", "roundoff"),
    "beyond both": (f4([100]), f4([102]), "--rtol=0.01 --atol=0.9", "different"),
    "within their sum": (f4([100]), f4([102]), "--rtol=0.01 --atol=1", "roundoff"),
    "no tolerance": (f4([1]), np.nextafter(f4([1]), 2), "--rtol=0", "different"),
    "overflow": (f4([3e38]), f4([-3e38]), "", "different"),
    "NaN in both": (f4([NAN, 1]), f4([-NAN, 1]), "", "identical"),
    "NaN in one": (f4([NAN, 1]), f4([1, 1]), "--rtol=9 --atol=9", "different"),
    "NaN hides nothing": (f4([NAN, 1]), f4([NAN, 2]), "", "different"),
    "infinity in both": (f4([INF, 1]), f8([INF, 1]), "", "identical"),
    "infinity in one": (f4([INF]), f4([1]), "--rtol=9", "different"),
    "infinity and NaN": (f4([INF]), f4([NAN]), "", "different"),
    "other fills": ((f4([1e15]), {"_FillValue": 1e15}), (f4([-9]), {"missing_value": -9}), "", "identical"),
    "a double's missing_value": ((f4([1e20]), {"missing_value": 1e20}), f4([NAN]), "", "identical"),
    "default fill": (f4([FILL]), (f4([NAN]), {"_FillValue": NAN}), "", "identical"),
    "never written in one, NaN in the other": (f4([FILL]), f4([NAN]), "", "different"),
    "two marks of one file": ((i2([-1]), MARKS), (i2([-2]), MARKS), "", "different"),
    "a fill in one only": ((f4([-9]), {"_FillValue": -9}), f4([-9]), "", "different"),
    "out of the valid range": ((f4([50]), {"valid_max": 9}), (f4([60]), {"valid_max": 9}), "", "different"),
    "packed and not": (packed([3], 0.5, add_offset=1.0), f4([2.5]), "", "identical"),
    "a packing step": (packed([3], 0.5), packed([4], 0.5), "", "roundoff"),
    "two packing steps": (packed([3], 0.5), packed([5], 0.5), "", "different"),
    "the same bits, scaled": (packed([30], 0.5), packed([30], 0.25), "", "different"),
    "a packed fill": (packed([-1], 0.5, _FillValue=-1), f4([NAN]), "", "identical"),
    "unsigned": ((np.int8([-1]), {"_Unsigned": "true"}), i2([255]), "", "identical"),
    "dates": (np.int32([2015356]), np.int32([2015357]), "--rtol=0.1", "different"),
    "large integers": (np.int64([2**62]), np.int64([2**62 + 1]), "", "different"),
    "byte order": ((np.array([1.5], ">f4"), {"storage": {"endian": "big"}}), f4([1.5]), "", "identical"),
    "scalars": (f8(1), f8(2), "", "different"),
    "empty": (np.zeros((0, 3)), np.zeros((0, 3)), "", "unknown"),
    "shapes": (f4([1, 1]), f4([1, 1, 1]), "", "different"),
    "transposed": ((np.eye(2), {"dimensions": ("y", "x")}), (np.eye(2), {"dimensions": ("x", "y")}), "", "different"),
    "strings": (["ab", "c"], ["ab", "c"], "", "identical"),
    "other strings": (["ab", "c"], ["ab", "d"], "", "different"),
    "one string": ("ab", "ac", "", "different"),
    "characters": (np.array([b"a", b"b"]), np.array([b"a", b"\xff"]), "", "different"),
    "text and numbers": (["1"], f4([1]), "", "different"),
    "units": ((f4([1]), {"units": "ppm"}), (f4([1]), {"units": "ppb"}), "", "different"),
    "another start": ((f4([0]), {"units": "days since 2019-07-01"}), (f4([0]), {"units": "days since 2019-07-02"}), "", "different"),
    "a description": ((f4([1]), {"long_name": "a"}), (f4([1]), {"long_name": "b"}), "", "identical"),
    "a coordinate": ((f8([0]), {"dimensions": ("v",)}), (f8([0.5]), {"dimensions": ("v",)}), "--atol=1", "different"),
    "six hours": ((f4([1047480]), HOURS | AXIS), (f4([1047486]), HOURS | AXIS), "", "different"),
    "six hours, on no axis": ((f4(1047480), HOURS), (f4(1047486), HOURS), "--rtol=1", "different"),
    "a time in a double and a single": ((f8([1047480.03]), HOURS), (f4([1047480.03]), HOURS), "", "different"),
    "a time's last bit": ((f8([0.3]), HOURS), (f8([0.1 + 0.2]), HOURS), "", "roundoff"),
    "a packed time": (packed([3], 6.0, **HOURS), packed([4], 6.0, **HOURS), "", "different"),
    "half a cell, far from the origin": ((f4([5e6, 5e6 + 2]), AXIS), (f4([5e6 + 1, 5e6 + 3]), AXIS), "", "different"),
    "an axis in a double and a single": ((f8([0.1, 0.2]), AXIS), (f4([0.1, 0.2]), AXIS), "", "roundoff"),
    "a latitude": ((f4([40]), {"units": "degrees_north"}), (f4([41]), {"units": "degrees_north"}), "--atol=2", "different"),
    "a date as a number": (np.int32([2015356]), f4([2015357]), "", "different"),
    "a count in tens": (packed([3], i2(10)), packed([4], i2(10)), "", "different"),
    "a scale that is no number": (packed([3], NAN), packed([9], NAN), "", "different"),
    "a scale in words": (packed([3], "0.5"), packed([3], "0.25"), "", "different"),
    "other dimensions": ((f4([1]), {"dimensions": ("lat",)}), (f4([1]), {"dimensions": ("lon",)}), "", "different"),
    "units in one only": ((f4([1]), {"units": "ppm"}), f4([1]), "", "different"),
    "a calendar in one only": ((f4([1]), {"calendar": "noleap"}), f4([1]), "", "different"),
    "a description in one only": ((f4([1]), {"comment": "a"}), f4([1]), "", "identical"),
    "a mean and a maximum": ((f4([1]), {"cell_methods": "time: mean"}), (f4([1]), {"cell_methods": "time: maximum"}), "", "different"),
    "a result in an attribute": ((f4([1]), {"production_time": 1.5}), (f4([1]), {"production_time": 2.5}), "", "different"),
    "a factor in an attribute": ((f4([1]), {"conversion": 1}), (f4([1]), {"conversion": 2}), "", "different"),
    "units with a basis": ((f4([1]), {"units": "kg as N"}), (f4([1.000001]), {"units": "kg as N"}), "", "roundoff"),
    "a date in an attribute": ((f4([1]), {"start": "2019-07-01"}), (f4([1]), {"start": "2019-07-02"}), "", "different"),
    "an attribute left out": ((f4([1]), {"pid": 1}), (f4([1]), {"pid": 2}), "--exclude=*:pid", "identical"),
    "units in Latin-1": ((f4([1]), {"units": b"\xb5g"}), (f4([1]), {"units": b"\xb0g"}), "", "different"),
}
# fmt: on


@pytest.mark.parametrize(("a", "b", "options", "verdict"), VERDICTS.values(), ids=VERDICTS)
def test_verdicts(tmp_path, a, b, options, verdict):
    one, other = pair(tmp_path, a, b)
    assert compare(one, other, *options.split())["verdict"] == verdict
    assert compare(other, one, *options.split())["verdict"] == verdict


def test_time_stamps_are_not_even_mentioned(tmp_path):
    assert compare(*pair(tmp_path, f4([1]), f4([1])))["files"][0]["attributes"] == []


@settings(max_examples=40)
@given(st.data())
def test_any_chunking_finds_what_whole_arrays_show(tmp_path_factory, data):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=4))
    chunks = [[data.draw(st.integers(1, side)) for side in shape] for _ in "ab"]
    chance = np.random.default_rng(data.draw(st.integers(0, 99)))
    a = chance.choice([1.0, 2.0, 3.0, NAN], shape)
    b = np.where(chance.random(shape) < 0.3, chance.choice([1.0, 3.0, NAN], shape), a)
    stored = [(x, {"storage": {"chunksizes": c}}) for x, c in zip((a, b), chunks, strict=True)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(values, "USUAL_BYTES", 64)
        patch.setattr(values, "MOST_BYTES", 128)
        patch.setattr(values, "PIECE", 5)
        found = variable(compare(*pair(tmp_path_factory.mktemp("chunks"), *stored)), "v")

    gap, lone = np.nan_to_num(abs(a - b)), np.isnan(a) != np.isnan(b)
    assert (found["differing"], found["unmatched"]) == ((gap > 0).sum() + lone.sum(), lone.sum())
    assert found["max_abs_difference"] == gap.max()
    for spot, whole in ((found["largest"], gap), (found["first_unmatched"], lone)):
        first = list(np.unravel_index(whole.argmax(), shape)) if whole.any() else None
        assert (spot and spot["index"]) == first


@given(st.lists(st.tuples(*[st.integers(1, 10**5)] * 3), min_size=1, max_size=5), st.integers(0, 2))
def test_a_block_is_small_and_touches_few_chunks(axes, chunked):
    shape, *chunkings = zip(*axes, strict=True)
    block = values.block_shape(shape, chunkings[:chunked], 8)
    assert all(1 <= side <= length for side, length in zip(block, shape, strict=True))
    assert math.prod(block) * 8 <= values.MOST_BYTES
    for chunk in chunkings[:chunked]:
        touched = math.prod(math.ceil(side / c) for side, c in zip(block, chunk, strict=True))
        assert touched <= values.MOST_CHUNKS


@settings(max_examples=40)
@given(st.data())
def test_classic_files_are_read_as_the_library_reads_them(tmp_path_factory, data):
    kinds = st.sampled_from(["i1", "i2", "i4", "f4", "f8"])
    shapes = st.lists(st.integers(1, 5), max_size=2)
    variables = {}
    for name in data.draw(st.lists(st.sampled_from(["a", "bb", "ccccc"]), min_size=1, unique=True)):
        shape, first = (3, *data.draw(shapes)), data.draw(st.sampled_from(["TSTEP", "fixed"]))
        keys = {"dimensions": [first, *(f"n{side}" for side in shape[1:])]}
        keys["odd"] = np.ones(data.draw(st.integers(1, 3)), data.draw(kinds))
        stored = np.arange(math.prod(shape)).reshape(shape) + len(name)
        variables[name] = stored.astype(data.draw(kinds)), keys
    version = data.draw(st.sampled_from(["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"]))
    path = tmp_path_factory.mktemp("classic") / "a.nc"
    write(path, {"scalar": f4(1), **variables}, {"title": "odd"}, f"NETCDF3_{version}")
    with opened(path) as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(values, "USUAL_BYTES", data.draw(st.integers(1, 80)))
        for name, (stored, _) in variables.items():
            for block in values.blocks_of(stored.shape, values.block_shape(stored.shape, [], 1)):
                assert np.array_equal(values.read_run(Variable(file[name]), block), stored[block])


def test_a_classic_file_beside_its_copy_in_netcdf_4(tmp_path):
    field = np.random.default_rng(0).random((2, 200, 200), f4)
    a = write(tmp_path / "a.nc", {"v": field}, format="NETCDF3_CLASSIC")
    for storage in ({}, {"chunksizes": (2, 7, 7), "zlib": True}):
        b = write(tmp_path / "b.nc", {"v": (field, {"storage": storage})})
        assert compare(a, b)["verdict"] == "identical"
    assert compare(a, write(b, {"v": field.byteswap()}))["verdict"] == "different"
    b.write_bytes(a.read_bytes()[:-4])
    assert "b.nc is cut short" in refusal(a, b)


def test_blocks_hold_whole_chunks():
    assert values.block_shape((25, 35, 246, 396), [(25, 35, 10, 10)], 4) == (25, 35, 10, 110)


def test_groups_ragged_rows_compounds_and_missing_variables(tmp_path):
    for name, last in (("a", 1), ("b", 2)):
        with netCDF4.Dataset(
            write(tmp_path / name, {"g/h/v": f4([last]), name: f4([0])}), "a"
        ) as f:
            f.createDimension("n", 2)
            rows = f.createVariable("rows", f.createVLType(np.int32, "row"), ("n",))
            rows[0], rows[1] = np.int32([1]), np.int32([1, last])
            kind = np.dtype([("x", "f4"), ("y", "i4", (2,))])
            compound = f.createVariable("pairs", f.createCompoundType(kind, "pair"), ("n",))
            compound[:] = np.array([(NAN, (0, 0)), (0, (0, last))], kind)
    result = compare("a", "b")
    assert variable(result, "g/h/v")["max_abs_difference"] == 1
    for name in ("rows", "pairs"):
        found = variable(result, name)
        assert (found["differing"], found["first_unmatched"]["index"]) == (1, [1])
    assert [variable(result, name)["note"] for name in "ab"] == [
        "it is only in A",
        "it is only in B",
    ]
    assert [v["name"] for v in compare("a", "b", "--variable=v")["files"][0]["variables"]] == [
        "g/h/v"
    ]
    assert "no variable matches 'V'" in refusal("a", "b", "--variable=V")
    assert "leaves no variable" in refusal("a", "b", "--exclude=*")


def test_ioapi_files(tmp_path):
    base = np.full((3, 2, 140, 205), 0.04)
    case = base.copy()
    case[2, 1, 135, 201] = 0.03  # its lower left corner is the projection's origin, 40 N and 97 W
    a = ioapi(tmp_path / "a.nc", base)
    assert compare(a, ioapi(tmp_path / "b.nc", base, CDATE=1, WTIME=2))["verdict"] == "identical"
    moved = compare(a, ioapi(tmp_path / "b.nc", base, XORIG=0.0))
    assert (moved["verdict"], moved["files"][0]["attributes"][0]["name"]) == ("different", ":XORIG")

    case[0, 0, 0, 0] = -9.999e36
    found = variable(compare(a, ioapi(tmp_path / "b.nc", case)), "O3")
    assert found["largest"] == {
        "index": [2, 1, 135, 201],
        "where": "step 3 (2015-12-22 02:00), layer 2, row 136, column 202 (40.05 N, 96.93 W)",
        "a": 0.04,
        "b": 0.03,
    }
    assert (found["units"], found["unmatched"], found["first_unmatched"]["b"]) == ("ppmV", 1, None)


@pytest.mark.parametrize("sign", [1, -1])
def test_lambert_cells_have_their_true_size_on_the_true_latitudes(tmp_path, sign):
    cone = {"P_ALP": sign * 33.0, "P_BET": sign * 45.0, "YCENT": sign * 33.0, "XCENT": -90.0}
    header = {"XORIG": -500.0, "YORIG": -500.0, "XCELL": 1000.0, "YCELL": 1000.0, **cone}
    with opened(ioapi(tmp_path / "a.nc", np.ones((1, 1, 2, 2)), **header)) as file:
        lat, lon = places.ioapi_lat_lon(file, np.array([0, 1, 0]), np.array([0, 0, 1]))
    assert (lat[0], lon[0]) == pytest.approx((sign * 33, -90))
    metres = np.radians(np.hypot(lat - lat[0], (lon - lon[0]) * np.cos(np.radians(33)))) * 6.37e6
    assert metres == pytest.approx([0, 1000, 1000], abs=0.1)
    assert lat[1] > lat[0] and lon[2] > lon[0]


@pytest.mark.parametrize(
    ("make", "name", "where"),
    [
        (
            gchp_diagnostics,
            "SpeciesConcVV_O3",
            "time 2 (2019-07-01 01:00), level 3, face 4, y 3, x 1 (0.00 N, 126.00 W)",
        ),
        (gchp_restart, "SPC_O3", "time 2, level 3, face 4, y 3, x 1"),
    ],
)
def test_cubed_sphere_files(tmp_path, make, name, where):
    base = np.ones((2, 3, 6, 5, 5))
    case = base.copy()
    case[1, 2, 3, 2, 0] = 3
    a, b = make(tmp_path / "a.nc4", base), make(tmp_path / "b.nc4", case)
    assert variable(compare(a, b), name)["largest"]["where"] == where
    assert invoke(a, b, "--map=map.svg").exit_code == 1
    assert "B: from -2 to 0" in (tmp_path / "map.svg").read_text()


def test_the_map_shows_the_plane_of_the_largest_difference_or_the_one_asked_for(
    tmp_path, monkeypatch
):
    base = np.ones((3, 2, 8, 9))
    case = base.copy()
    case[2, 1, 4, 5], case[2, 0, 1, 2] = 0.5, 0.75
    a, b = ioapi(tmp_path / "base/conc.nc", base), ioapi(tmp_path / "case/conc.nc", case)
    planes, draw = [], maps._figure
    monkeypatch.setattr(
        maps, "_figure", lambda grid, pair, *rest: planes.append(pair) or draw(grid, pair, *rest)
    )
    assert "O3, step 3 (2015-12-22 02:00), layer 2" in invoke("base", "case", "--map=a.png").stderr
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    invoke(a, b, "--map=a.svg", "--at=layer=1")
    assert all(
        words in (tmp_path / "a.svg").read_text() for words in ("A: base", "B: case", "ppmV")
    )
    assert [np.argwhere(one - other).tolist() for one, other in planes] == [[[4, 5]], [[1, 2]]]
    assert "LAY=1 to 2" in refusal(a, b, "--map=a.svg", "--at=LAY=3")
    assert "does not end in" in refusal(a, b, "--map", b)
    assert "nothing to map" in refusal(*pair(tmp_path, f4([1]), f4([2])), "--map=a.svg")


def test_bad_input_is_named(tmp_path):
    good = ioapi(tmp_path / "good.nc", np.ones((4, 1, 50, 50)))
    (tmp_path / "cut.nc").write_bytes(good.read_bytes()[:20_000])
    (tmp_path / "cut.nc4").write_bytes(
        write(tmp_path / "x", {"v": np.ones(999)}).read_bytes()[:999]
    )
    (tmp_path / "text.nc").write_text("hello")
    (tmp_path / "empty").mkdir()
    os.mkfifo("pipe")
    assert "cut.nc is cut short" in refusal(good, "cut.nc")
    assert "cut.nc4 is cut short" in refusal(good, "cut.nc4")
    assert "cannot read gone.nc" in refusal(good, "gone.nc")
    assert "text.nc is a plain file" in refusal(good, "text.nc")
    assert "pipe is not a netCDF file" in refusal(good, "pipe")
    assert "empty is a folder" in refusal(good, "empty")
    (tmp_path / "void").mkdir()
    assert "nothing to compare" in refusal("empty", "void")
    (tmp_path / "link.nc").symlink_to(good)
    assert "one and the same netCDF file" in refusal(good, "link.nc")
    for value in ("nan", "-1", "inf", "1,5"):
        assert "--rtol" in refusal(good, good, "--rtol", value)


def test_files_that_both_lack_their_end_are_not_the_same(tmp_path):
    """The header is larger than what is missing, so the values alone would still fit."""
    for name in "ab":
        path = ioapi(tmp_path / f"{name}.nc", np.ones((4, 1, 30, 30)), FILEDESC="x" * 4800)
        os.truncate(path, path.stat().st_size - 2000)
    assert "a.nc is cut short" in refusal("a.nc", "b.nc")


def test_records_that_the_header_does_not_count_are_not_passed_over(tmp_path):
    for name, last in (("a.nc", 1), ("b.nc", 2)):
        with ioapi(tmp_path / name, f4([1, last]).reshape(2, 1, 1, 1)).open("r+b") as file:
            file.seek(4)
            file.write((1).to_bytes(4, "big"))
    assert "never closed" in refusal("a.nc", "b.nc")
    padded = ioapi(tmp_path / "a.nc", np.ones((2, 1, 1, 1)))
    os.truncate(padded, 1 << 16)  # as a file that was made in memory is
    assert (
        compare(padded, ioapi(tmp_path / "b.nc", np.ones((2, 1, 1, 1))))["verdict"] == "identical"
    )


def test_a_chosen_variable_is_compared_with_its_coordinates(tmp_path):
    a, b = (gchp_diagnostics(tmp_path / name, np.ones((2, 1, 6, 2, 2))) for name in "ab")
    with netCDF4.Dataset(b, "a") as file:
        file["time"][1] = 120
    assert variable(compare(a, b, "--variable=Spec*"), "time")["verdict"] == "different"
    assert compare(a, b, "--variable=Spec*", "--exclude=time")["verdict"] == "identical"


def test_what_a_type_calls_its_numbers_is_compared(tmp_path):
    for name, members in (("a", {"land": 0, "sea": 1}), ("b", {"sea": 0, "land": 1})):
        with netCDF4.Dataset(tmp_path / name, "w") as file:
            file.createVariable("v", file.createEnumType("u1", "cover", members))[...] = 0
    assert "it holds one of {'land': 0, 'sea': 1} in A" in variable(compare("a", "b"), "v")["note"]


@pytest.mark.parametrize(
    ("a", "b", "note"),
    [
        ("x\n" * 200_000 + "sum 1.5\n", "x\n" * 200_000 + "sum 1.7\n", "line 200,001, column 7 has 'sum 1.5' in A and 'sum 1.7' in B"),
        ("a\n", "a\nb\n", "line 2, column 1 has nothing (the file ends) in A and 'b' in B"),
        ("a\n", "a\r\n", "line 1, column 2 has 'a' in A and 'a\\r' in B"),
        ("\0\1\2", "\0\1\3", "the files first differ at byte 3"),
    ],
    ids=["far in", "shorter", "line ends", "binary"],
)  # fmt: skip
def test_other_files_say_where_they_first_differ(tmp_path, a, b, note):
    (tmp_path / "a").write_text(a)
    (tmp_path / "b").write_text(b)
    assert compare("a", "b")["files"][0]["note"] == note
