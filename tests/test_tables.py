import zipfile

import numpy as np
import pandas as pd
import pytest

import p4dask
from p4dask.sources.locations import Location
from p4dask.sources.metadata import read_metadata
from tests.helpers import OBSID, fan

HEADER = "obsid,image_x,image_y,angle,distance,spread"
CLEAN = f"{HEADER}\n{OBSID},10.5,24336.16,-20,80,30.25\nother,1,2,3,4,5\n"
EXPECTED = [fan(10.5, 24336.16, -20, 80, 30.25)]


def fans(folder, content, name="fan.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return p4dask.read_catalog(folder)


def metadata(folder, content):
    (folder / "m.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_metadata(Location.of(folder / "m.csv"))


SPELLINGS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "capitals": CLEAN.upper(),
    "lower case": CLEAN.lower(),
    "padding": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "title": "Fans, by obsid; exported 2026\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "index column": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "thousands": CLEAN.replace("24336.16", '"24,336.16"'),
    "european thousands": CLEAN.replace(",", ";").replace(".", ",").replace("24336", "24.336"),
    "repeated header": CLEAN + HEADER + "\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_as_people_save_it_reads_the_same(tmp_path, spelling):
    catalog = fans(tmp_path, SPELLINGS[spelling])
    np.testing.assert_array_equal(catalog.truth_of(OBSID).markings, EXPECTED)
    assert len(catalog.truth_of("other").markings) == 1


def test_zipped_csv_and_parquet(tmp_path):
    with zipfile.ZipFile(tmp_path / "P4_catalog_v1.1_L1C_cut_0.5_fan.csv.zip", "w") as archive:
        archive.writestr("P4/fan.csv", CLEAN)
        archive.writestr("__MACOSX/P4/._fan.csv", "junk")
    blotches = {"obsid": [OBSID], "image_x": 1 / 3, "image_y": 2, "angle": 3}
    table = pd.DataFrame(blotches | {"radius_1": 5, "radius_2": 4}).set_index("obsid")
    table.to_parquet(tmp_path / "P4_catalog_v3.1_L1C_cut_0.5_blotch_meta_merged.parq")
    (tmp_path / "P4_catalog_v3.1_EDRINDEX_metadata.csv").write_text("not for us")
    markings = p4dask.read_catalog(tmp_path).truth_of(OBSID).markings
    np.testing.assert_array_equal(markings, [*EXPECTED, [1 / 3, 2, 3, np.nan, np.nan, 5, 4]])


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("eighty", "'eighty', not a number"),
        ("", "blank, not a number"),
        ("inf", "'inf', not a number"),
        ("-80", "'-80', outside 0 to"),
    ],
)
def test_a_bad_value_stops_only_its_observation(tmp_path, value, cause):
    catalog = fans(tmp_path, "title\n" + CLEAN.replace(",80,", f",{value},"))
    with pytest.raises(p4dask.P4daskError, match=f"fan.csv, line 3: distance is {cause}"):
        catalog.truth_of(OBSID)
    assert len(catalog.truth_of("other").markings) == 1


def test_a_comma_that_could_mean_either_is_not_guessed(tmp_path):
    catalog = fans(tmp_path, HEADER.replace(",", ";") + "\na;1,234;2;3;4;5\n")
    with pytest.raises(p4dask.P4daskError, match="decimals or thousands"):
        catalog.truth_of("a")


def test_a_missing_column_stops_the_observations_that_the_table_names(tmp_path):
    catalog = fans(tmp_path, CLEAN.replace("spread", "width"))
    with pytest.raises(p4dask.P4daskError, match=r"fan\.csv: the column spread is missing"):
        catalog.truth_of(OBSID)
    assert catalog.truth_of("unnamed") is None


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("fan.csv", "", "is empty"),
        ("fan.csv", CLEAN.replace("obsid", "image"), "column obsid"),
        ("fan.csv", CLEAN.replace("other", ""), "line 3: obsid is blank"),
        ("fan.csv", CLEAN.replace("10.5", "10,5"), "Expected 6 fields"),
        ("fan.csv", CLEAN.replace("angle", "Spread"), "two columns named spread"),
        ("fan.parquet", CLEAN, "cannot be read as a table"),
        ("fan.zip", CLEAN, "cannot be read as a table"),
        ("fan.xlsx", CLEAN, "save this table as CSV"),
        ("infant.csv", CLEAN, "holds no table"),
    ],
)
def test_an_unusable_table_is_refused(tmp_path, name, content, cause):
    with pytest.raises(p4dask.P4daskError, match=cause):
        fans(tmp_path, content, name)


def test_two_tables_for_one_role_are_refused(tmp_path):
    fans(tmp_path, CLEAN, "v1_fan.csv")
    with pytest.raises(p4dask.P4daskError, match=r"v1_fan.csv and v3_fans.csv are both fan"):
        fans(tmp_path, CLEAN, "v3_fans.csv")


@pytest.mark.parametrize(
    "time",
    [
        "2009-02-22 16:32:00",
        "2009-02-22T17:32:00+01:00",
        "2009-053T16:32:00.000",
        "22/02/2009 16:32",
        "2/22/2009 4:32 PM",
        "22.02.2009 16:32",
        "22 Feb 2009 16:32",
    ],
)
def test_date_spellings(tmp_path, time):
    found = metadata(tmp_path, f"OBSERVATION_ID,START_TIME\na,{time}\n")
    assert found.of("a") == {"time": "2009-02-22T16:32:00"}


def test_an_ambiguous_date_is_settled_by_its_column_or_refused(tmp_path):
    with pytest.raises(p4dask.P4daskError, match="either way round"):
        metadata(tmp_path, "obsid,time\na,01/02/2009\n").of("a")
    found = metadata(tmp_path, "obsid,time\na,01/02/2009\nb,22/02/2009\n")
    assert found.of("a") == {"time": "2009-02-01T00:00:00"}


@pytest.mark.parametrize("row", ['"2,856,737";"41,973"', "2.856.737;41.973", "2 856 737;41 973"])
def test_the_catalogs_totals_may_have_their_thousands_marked(tmp_path, row):
    found = metadata(tmp_path, f"obsid;labelled_px;catalog_px\na;{row}\n")
    assert found.of("a") == {"labelled_px": 2_856_737, "catalog_px": 41_973}


def test_metadata_keeps_text_as_text_and_refuses_contradictions(tmp_path):
    text = "obsid,Region,code,depth\na,Pisaq é,007,1.5\nb,unknown,,\nc,X,,\nc,Y,,\n"
    found = metadata(tmp_path, text.encode("cp1252"))
    assert found.of("a") == {"roi_name": "Pisaq é", "code": "007", "depth": 1.5}
    assert found.of("b") == {}
    with pytest.raises(p4dask.P4daskError, match="line 5: region is 'Y', unlike"):
        found.of("c")


@pytest.mark.parametrize("text", ["笺柴笔课" * 3, "\N{MINUS SIGN}x", "Müller"])
def test_a_little_utf_8_among_much_ascii_is_not_taken_for_another_encoding(tmp_path, text):
    rows = "".join(f"ESP_{number:06d}_0950,plain\n" for number in range(12))
    assert metadata(tmp_path, f"obsid,note\na,{text}\n{rows}").of("a") == {"note": text}


def test_the_published_tables_give_the_papers_regions(reference):
    catalog = p4dask.read_catalog(reference / "catalog/v1.1")
    paper = pd.read_csv(reference / "paper/by_image.csv")
    assert not catalog.problems
    assert [catalog.metadata.of(obsid)["roi_name"] for obsid in paper.obsid] == list(paper.region)
    assert catalog.truth_of("ESP_011296_0975") is None  # metadata alone is not truth
    newer = p4dask.read_catalog(reference / "catalog/v3.1").truth_of("ESP_020242_0945")
    assert newer.markings[0, :5].tolist() == [30.86, 13128.72, 36.11, 106.09, 36.9]
