import numpy as np
import pandas as pd
import pytest

from ltof_gym.datasets import make_scenarios, read_series
from ltof_gym.systems import LinearSystem, building

HOURS = pd.date_range("2025-02-03 20:00", periods=8, freq="h")
HOURLY = LinearSystem(0.9, 1.0, None, 0.1, Q=1, disturbance_names=["load"], sample_time=3600)


@pytest.fixture
def log():
    times = pd.date_range("2024-01-01", periods=60, freq="5min", name="time")
    return pd.DataFrame({"d1": np.arange(60) + 0.25, "d2": -np.arange(60.0)}, index=times)


@pytest.fixture
def read(tmp_path):
    def from_lines(*lines, **options):
        (tmp_path / "log.csv").write_text("\n".join(lines))
        return read_series(tmp_path / "log.csv", **options)

    return from_lines


@pytest.mark.parametrize(
    "save",
    [
        lambda log: log.to_csv(),
        lambda log: "\ufeff" + log.to_csv(lineterminator="\r\n") + "\r\n,,\r\n",
        lambda log: "Plant log;;\n# a note\n\n" + log.to_csv(sep=";", decimal=","),
        lambda log: log.to_csv(sep="\t", date_format="%d.%m.%Y %H:%M"),
        lambda log: log.to_csv(quoting=1, date_format="%m/%d/%Y %H:%M"),
        lambda log: log.reset_index().to_csv().replace(",", ", "),
    ],
)
def test_files_as_people_save_them(log, save, tmp_path):
    log.index += pd.Timedelta(days=2, hours=22)
    (tmp_path / "log.csv").write_bytes(save(log).encode())
    pd.testing.assert_frame_equal(read_series(tmp_path / "log.csv"), log, check_freq=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,2\n3,4\n", "needs a header.*header=None"),
        (b"d1;d2\n1.234;2\n", "decimals or thousands"),
        (b"time,d1\n03/02/2025 10:00,1\n03/02/2025 11:00,2\n", "day or the month first"),
        (b"PK\x03\x04...", "xlsx.*read_excel"),
        (b"LOCATION,Town,-\nDATA PERIODS,1\n2025,1,1\n", "EPW.*read_epw"),
        (b"d1,d2\n", "at least one row"),
        (b"d1;d2\n1,234;2\n", "decimals or thousands"),
        (b"d1,d2\n1,2,3\n4,5\n", "different lengths"),
        (b"time,d1\n2024-01-01,1\nsoon,2\n", "row 1: 'soon'"),
        (b"d1,d2\n1,2\n,\n4,5\n", "Line 3 .* only empty cells"),
        ("d1,d2\n1,2\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_unreadable_files_are_explained(content, message, tmp_path):
    (tmp_path / "log.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_series(tmp_path / "log.csv")


def test_an_empty_cell_is_a_missing_value_not_a_skipped_step(tmp_path):
    (tmp_path / "log.csv").write_text("d1,d2\n1,2\n,3\n4,5\n6,7\n")
    with pytest.raises(ValueError, match="column 'd1', row 1"):
        make_scenarios(building(), 2, disturbances=read_series(tmp_path / "log.csv"))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("#N/A", r"missing value \(NaN\) in column 'd1', row 1"),
        *(
            (cell, "Column 'd1' of disturbances is not numeric: row 1")
            for cell in ("#DIV/0!", "#NAME?", "####")
        ),
    ],
)
def test_a_spreadsheet_error_is_a_fault_not_a_comment(cell, message, tmp_path):
    (tmp_path / "log.csv").write_text(f"#NB a note, v2\n####\nd1,d2\n1,2\n{cell},3\n4,5\n6,7\n")
    with pytest.raises(ValueError, match=message):
        make_scenarios(building(), 2, disturbances=read_series(tmp_path / "log.csv"))


@pytest.mark.parametrize("content", ['a,b\n"1,038.5",2\n"2,000",3\n', "a;b\n1.038,5;2\n2.000;3\n"])
def test_thousands_marks_are_read_where_one_value_shows_both_marks(content, tmp_path):
    (tmp_path / "log.csv").write_text(content)
    assert read_series(tmp_path / "log.csv")["a"].tolist() == [1038.5, 2000]


def test_one_column_settles_the_decimal_mark_for_the_others(tmp_path):
    (tmp_path / "log.csv").write_text("day;a;b\n1 Jan 2024;280,951;0,5\n2 Jan 2024;1,250;2\n")
    table = read_series(tmp_path / "log.csv")
    assert table["a"].tolist() == [280.951, 1.25] and table.index.day.tolist() == [1, 2]


def test_a_point_marks_thousands_in_a_file_with_decimal_commas(read):
    assert read("a;b", "1.250;0,5", "980;2").to_numpy().tolist() == [[1250, 0.5], [980, 2]]
    assert read("a;b", "1.250;0,5", "0.125;2")["a"].tolist() == [1.25, 0.125]
    assert read("a;b", "1\N{NO-BREAK SPACE}015,5;2")["a"].tolist() == [1015.5]


CLOCKS = {
    "dotted": ("time", "{0:%d.%m.%Y %H:%M}"),
    "american": ("time", "{0:%m/%d/%Y %I:%M %p}"),
    "two columns": ("day,hour", "{0:%d/%m/%Y,%H:%M}"),
    "interval": ("period", "{0:%d.%m.%Y %H:%M} - {1:%d.%m.%Y %H:%M}"),
    "ISO interval": ("period", "{0:%Y-%m-%dT%H:%M}/{1:%Y-%m-%dT%H:%M}"),
    "short offset": ("time", "{1:%Y-%m-%d %H:%M:%S}+01"),
    "month in words": ("time", "{0:%d %b %Y %H:%M}"),
    "bar in a cell": ("time,zone", "{0},DE|LU"),
}
UNDATED = {
    "no year": ("Date/Time", " {0:%m/%d  %H:%M:%S}"),
    "time of day": ("clock", "{0:%H:%M}"),
    "seconds": ("time", "{2}"),
    "named unit": ("Time [min]", "{3}"),
    "epoch": ("timestamp", "{4}"),
    "unnamed epoch": ("", "{4}"),
    "epoch in ms": ("ts", "{4}000"),
    "serial date": ("Date", "{5:.6f}"),
}


def lines(clock, times):
    header, cell = (CLOCKS | UNDATED)[clock]
    yield f"{header},load"
    for index, time in enumerate(times):
        seconds, epoch = (time - times[0]).total_seconds(), int(time.timestamp())
        forms = time, time + pd.Timedelta("1h"), seconds, seconds / 60, epoch, epoch / 86400 + 25569
        yield f"{cell.format(*forms)},{index}.5"


@pytest.mark.parametrize("clock", CLOCKS)
def test_timestamps_as_loggers_write_them(clock, read):
    table = read(*lines(clock, HOURS))
    assert table.index.tz_localize(None).tolist() == HOURS.tolist()
    assert table["load"].tolist() == (np.arange(8) + 0.5).tolist()


@pytest.mark.parametrize("clock", CLOCKS | UNDATED)
def test_every_kind_of_clock_is_checked(clock, read):
    def scenarios(times):
        return make_scenarios(HOURLY, 2, disturbances=read(*lines(clock, times)), n_steps=3)[1]

    assert scenarios(HOURS)[0].tolist() == [0.5, 1.5, 2.5]
    with pytest.raises(ValueError, match="a gap: row 5"):
        scenarios(HOURS.delete(5))
    with pytest.raises(ValueError, match="wrong sampling interval.*900"):
        scenarios(pd.date_range("2025-02-03 23:00", periods=8, freq="15min"))


def test_the_hour_24_and_a_new_year_continue_a_clock_without_years(read):
    table = read("time,load", "12/31 23:00:00,1", "12/31 24:00:00,2", "01/01 01:00:00,3")
    assert (np.diff(table.index) == np.timedelta64(1, "h")).all()


@pytest.mark.parametrize("time", [range(50), np.arange(50) % 24, np.sin(np.arange(50))])
@pytest.mark.parametrize("name", ["time", "T"])
def test_a_counter_or_a_feature_is_not_held_to_the_sample_time(name, time):
    if name == "time" and isinstance(time[0], float):
        name = "time constant"
    table = pd.DataFrame({name: time, "load": np.arange(50.0)})
    assert make_scenarios(HOURLY, 2, disturbances=table, n_steps=3)[1][0].tolist() == [0, 1, 2]


def test_an_empty_cell_in_the_first_row_is_a_missing_value(read):
    table = read("time,load,sun", f"{HOURS[0]},,1", f"{HOURS[1]},2,3")
    np.testing.assert_array_equal(table, [[np.nan, 1], [2, 3]])


def test_options_reach_pandas(read):
    rows = [f"{time}\t{value}" for time, value in zip(HOURS, (1, -999, 3), strict=False)]
    table = read("a\tb\tc", *rows, skiprows=1, names=["time", "load"], na_values=["-999"])
    np.testing.assert_array_equal(table["load"], [1, np.nan, 3])
    assert read("t,x", "03/02/2025,1", "03/02/2025,2", dayfirst=True).index[0].month == 2


def test_a_row_for_each_sensor_is_named_as_long_format(read):
    rows = [f"{sensor},1,{time}" for sensor in ("load", "sun") for time in HOURS]
    with pytest.raises(ValueError, match=r"long format.*pivot\(columns='sensor'"):
        make_scenarios(HOURLY, 2, disturbances=read("sensor,value,time", *rows))
