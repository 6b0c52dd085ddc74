"""The same table, as people, Windows and spreadsheets save it, gives the same readings."""

import re
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from twin import InputError
from twin.tables import TableOptions, TableWarning, formats, read_readings, read_table

pytestmark = pytest.mark.filterwarnings("error::twin.tables.table.TableWarning")

TIME = np.arange(40) / 4
FIELD = np.round(np.random.default_rng(1).normal(0, 3000, (40, 3)), 2)
HEADER = "Time (s),Bx (µT),By (µT),Bz (µT)"
ROWS = [",".join(f"{v:.2f}" for v in (t, *b)) for t, b in zip(TIME, FIELD, strict=True)]
BODY = "\n".join(ROWS) + "\n"
CLEAN = f"{HEADER}\n{BODY}"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


def with_line(line, at=10):
    return "\n".join([HEADER, *ROWS[:at], line, *ROWS[at:]]) + "\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8", name="table.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def assert_clean(readings):
    assert_allclose(readings.field[:, 0], FIELD * 1e-6, rtol=1e-14)
    assert_array_equal(readings.time, TIME)


FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "no final newline": CLEAN.rstrip(),
    "zeros after a power cut": CLEAN + "\0" * 100,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "decimal commas in quotes": each_line(lambda s: '"' + s.replace(";", '","') + '"', GERMAN),
    "thousands points": re.sub(r"(\d)(\d{3},)", r"\1.\2", GERMAN),
    "thousands spaces": re.sub(r"(\d)(\d{3},)", "\\1\u00a0\\2", GERMAN),
    "thousands commas": re.sub(r"(-?\d)(\d{3}\.\d\d)", r'"\1,\2"', CLEAN),
    "spaces": CLEAN.replace(",", " "),
    "aligned": each_line(lambda s: "".join(f"{cell:>12}" for cell in s.split(",")) + " "),
    "aligned by tabs": CLEAN.replace(",", "\t\t"),
    "space after comma": CLEAN.replace(",", ", "),
    "spaced quotes": each_line(lambda s: '"' + s.replace(",", '", "') + '"'),
    "markdown": each_line(lambda s: f"|{s.replace(',', ' | ')}|"),
    "trailing separator": each_line(lambda s: s + ","),
    "trailing separator on data": f"{HEADER}\n" + each_line(lambda s: s + ",", BODY),
    "row numbers": f",{HEADER}\n" + "".join(f"{i},{row}\n" for i, row in enumerate(ROWS)),
    "remarks": f"{HEADER},Remark\n" + each_line(lambda s: s + ",run 1 of 2", BODY),
    "remarks on few rows": CLEAN.replace(ROWS[3], ROWS[3] + ",door, open"),
    "remark of two lines": f"{HEADER},Remark\n" + each_line(lambda s: s + ',"a\nb"', BODY),
    "title": "Run 3 of 2024,,,\n,,,\n" + CLEAN,
    "notes": "sep=,\n# Exported: 2024-01-05\nGain,3\n" + CLEAN,
    "long preamble": "".join(f"setting {i}: {i}\n# note\n" for i in range(3)) + "#\n" * 300 + CLEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "commented header": "# t_s Bx_uT By_uT Bz_uT\n" + BODY.replace(",", " "),
    "units row": "t,Bx,By,Bz\ns,µT,µT,µT\n" + BODY,
    "units row in brackets": "t Bx By Bz\n[s] [uT] [uT] [uT]\n" + BODY.replace(",", " "),
    "unit above": ",Magnetic field (uT),,\nt_s,x,y,z\n" + BODY,
    "unit in a note": "# Units: uT\nt_s,x,y,z\n" + BODY,
    "unit after the last": "t_s,x,y,z (uT)\n" + BODY,
    "units in cells": "t,Bx,By,Bz\n"
    + each_line(lambda s: re.sub(r"(,.*?\.\d\d)", r"\1 uT", s), BODY)
    .replace(",", " s,")
    .replace("uT s", "uT"),
    "capitals": "T_S,BX_UT,BY_UT,BZ_UT\n" + BODY,
    "words": "T S,Bx U T,By U T,Bz U T\n" + BODY,
    "slashes": "t / s,B_x / µT,B_y / µT,B_z / µT\n" + BODY,
    "camel case": "seconds,magX[uT],magY[uT],magZ[uT]\n" + BODY,
    "reversed": each_line(lambda s: ",".join(reversed(s.split(",")))),
    "typographic minus": CLEAN.replace("-", "−"),
    "empty rows": with_line("\n,,,\n   ") + "\n\n,,,\n",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_form_reads_as_the_clean_table(saved, text):
    assert_clean(read_readings(saved(text)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encoding_reads_as_the_clean_table(saved, encoding):
    assert_clean(read_readings(saved(GERMAN.replace("\n", "\r\n"), encoding)))


@pytest.mark.parametrize("kept", [2, 8, 15, len(ROWS[5]) - 4, len(ROWS[5]) - 1])
def test_cut_off_last_line_is_skipped_and_reported(saved, kept):
    with pytest.warns(TableWarning, match=r"skipped line 42 \(cut off"):
        assert_clean(read_readings(saved(CLEAN + ROWS[5][:kept])))


@pytest.mark.parametrize(
    ("cells", "last", "is_cut"),
    [
        ("4812 4827", "48", True),
        ("normal reversed", "rever", True),
        ("normal reversed", "", True),
        ("12.5 10.5", "9.5", False),
        ("14 11", "8", False),
        ("12.5 11", "10", False),
    ],
)
def test_last_cell_with_no_line_end_is_judged_by_those_above(saved, recwarn, cells, last, is_cut):
    rows = [f"0.5,{i},{cell}" for i, cell in enumerate([*cells.split() * 6, last])]
    assert len(read_table(saved("\n".join(["a,b,c", *rows])))) == 13 - is_cut
    assert len(recwarn) == is_cut


@pytest.mark.parametrize("line", [HEADER, "I2C error 3", "# moved, 1, 2, 3", "Mean,1.5,2.5,3.5"])
def test_line_that_is_no_row_is_skipped_and_reported(saved, line):
    with pytest.warns(TableWarning, match="skipped line 12"):
        readings = read_readings(saved(with_line(line)))
    assert_clean(readings)
    assert list(readings.table.lines[9:11]) == [11, 13]


@pytest.mark.parametrize("at", [0, 10, 39])
@pytest.mark.parametrize(
    "line",
    ["1,NaN,2,3", "1,,2,3", "1,#DIV/0!,2,3", "1,inf,2,3", "1,about 5,2,3", "1,2,3", "1,2,3,4,5,6"],
)
def test_bad_row_keeps_its_place_and_costs_no_other(saved, line, at):
    with pytest.warns(TableWarning, match=rf"line {at + 2}: 'Bx \(µT\)' is not a number"):
        readings = read_readings(saved(with_line(line, at)))
    assert list(np.flatnonzero(~readings.valid)) == [at]
    assert_array_equal(readings.values[readings.valid, 0], FIELD)


def test_line_numbers_count_the_lines_inside_a_cell(saved):
    table = read_table(saved('a,b,note\n1,2,"two\nlines"\n3,4,x\n'))
    assert list(table.lines) == [2, 4]


def test_units_typed_in_cells_are_converted(saved):
    table = read_table(saved("I,angle\n500 mA,30°\n1.2 A,45°\n"))
    assert_allclose(table.quantity(["I"], "current"), [0.5, 1.2])
    assert_allclose(table.quantity(["angle"], "angle"), [np.pi / 6, np.pi / 4])


def test_ambiguous_mark_names_the_option_that_settles_it(saved):
    path = saved("x\ty\n20,873\t47,477\n20,874\t47,478\n")
    with pytest.raises(InputError, match=r"line 2: .*'20,873'.*--decimal"):
        read_table(path)
    assert read_table(path, TableOptions(decimal="comma")).columns[0].values[0] == 20.873
    assert read_table(path, TableOptions(decimal="point")).columns[0].values[0] == 20873


def test_one_column_shows_the_mark_for_the_others(saved):
    table = read_table(saved("t;n\n0,5;6.202\n1,5;682\n"))
    assert list(table.columns[1].values) == [6202, 682]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER + "\n", "no rows of numbers"),
        (with_line('1,2,3,"4'), "line 12: a quote is not closed"),
        (CLEAN + "Time (s),Bz (µT),By (µT),Bx (µT)\n" + BODY, "line 42: a second table"),
        (f"{HEADER}\ns,mT,mT,mT\n{BODY}", "has the unit 'mT' under it"),
        ("1," * 5000 + "1\n", "limit of 4096 columns"),
    ],
)
def test_refusal_names_the_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(text))


def test_file_past_the_limit_is_refused_unread(saved, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="past the limit"):
        read_table(saved(CLEAN))


@given(
    rows=st.lists(st.tuples(*[st.floats(-1e12, 1e12)] * 3), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t "),
    comma=st.booleans(),
)
def test_numbers_come_back_to_the_last_bit(tmp_path_factory, rows, separator, comma):
    rows = [(0.5, 0.5, 0.5), *rows]
    text = "\n".join(separator.join(map(repr, row)) for row in rows) + "\n"
    path = tmp_path_factory.mktemp("bits") / "table.txt"
    path.write_text(text.replace(".", ",") if comma and separator != "," else text)
    assert_array_equal(np.transpose([column.values for column in read_table(path).columns]), rows)


@given(st.text(alphabet='0123456789.,;:-e \t\n\n"#xyzµT(', max_size=120))
def test_any_text_gives_readings_or_a_message(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("any") / "table.txt"
    path.write_text(text, encoding="utf-8")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TableWarning)
        try:
            readings = read_readings(path)
        except InputError as error:
            assert str(path) in str(error)
        else:
            assert len(readings) == len(readings.table.lines)


@pytest.mark.parametrize("odd", ["", "battery low\n"])
def test_a_table_of_many_blocks_keeps_its_order_and_its_line_numbers(tmp_path, odd):
    rows = [f"{n},{n + 0.5},{-n}\n" for n in range(400_000)]
    rows.insert(300_000, odd)
    (tmp_path / "log.csv").write_text("a,b,c\n" + "".join(rows))
    with warnings.catch_warnings(action="ignore"):
        table = read_table(tmp_path / "log.csv")
    np.testing.assert_array_equal(table.columns[1].values, np.arange(400_000) + 0.5)
    assert list(table.skipped) == [300_002] * bool(odd)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "   ").replace("\n", "\n "),
        lambda text: text.replace("30000.5", "30000.5 uT").replace("\n35000,", "\n\n35000,"),
    ],
)
def test_a_long_table_reads_as_its_head_does(saved, change):
    rows = "".join(f"{n},{n + 0.5},{-n},0.25\n" for n in range(40_000))
    readings = read_readings(saved(change(f"Run 3\n{HEADER}\n{rows}").rstrip(" ")))
    assert_array_equal(readings.values[:, 0, 0], np.arange(40_000) + 0.5)
    assert readings.table.lines[34_000] == 34_003


def test_columns_with_both_marks_say_nothing_of_an_unclear_one(tmp_path):
    rows = "t_s;Bx_uT;x_m;y_m\n40,124;-5,68;0.0910;1.0969\n40,292;-8,64;0.1128;1.0997\n"
    (path := tmp_path / "log.csv").write_text(rows)
    assert [it.values[0] for it in read_table(path).columns] == [40.124, -5.68, 0.091, 1.0969]
    path.write_text(rows.replace(";", "\t"))
    with pytest.raises(InputError, match="'40,124' could be decimal"):
        read_table(path)
