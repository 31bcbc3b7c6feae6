"""Valid days, people's averages and diaries of episodes; and the counts of what they leave out."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import multilevelcoda_pymc as mc
from tests.internals import unsampled
from tests.support import PARTS

pytestmark = pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.DataWarning")


def test_each_step_counts_what_it_leaves_out(days, tmp_path):
    days = days.reset_index(drop=True).astype(dict.fromkeys([*PARTS, "Stress"], float))
    days.loc[[20, 21], PARTS] = [0, 0, 0, 0, 1440]
    days.loc[40, ["TST", "SB"]] = [0, days["TST"][40] + days["SB"][40]]
    days.loc[[60, 61, 62], PARTS] /= 2
    days.loc[80, "LPA"] = np.nan
    days.loc[100, ["MVPA", "SB"]] = [0, days["MVPA"][100] + days["SB"][100]]
    days.loc[120, "Stress"] = np.nan
    days = days[(days["ID"] > 1) | (days.index < 3)]
    before = days.copy()
    valid = mc.valid_days(days, PARTS, min_wear=1200, min_days=4, idvar="ID", required="TST")
    assert_frame_equal(days, before)
    assert not days.attrs
    assert sorted(set(days.index) - set(valid.index)) == [0, 1, 2, 20, 21, 40, 60, 61, 62, 80]
    assert len(mc.valid_days(pl.from_pandas(days), PARTS, 1200, 4, "ID")) == len(valid)

    comp = mc.complr(mc.impute(valid[valid["ID"] != 40], PARTS, rounded=True), PARTS, "ID", 1440)
    unsampled("Stress ~ wilr + (1|ID)", comp, subset="ID != 39").save(tmp_path / "fit.nc")
    flow = mc.flow(mc.load(tmp_path / "fit.nc"))
    sizes = days["ID"].value_counts()
    assert flow["left_out"][1:].to_dict() == {
        "A missing part": 1,
        "Not worn: all time in one part, or none": 2,
        "No TST recorded": 1,
        "Wear time under 1,200": 3,
        "Fewer than 4 valid days": 3,
        "Other reasons": sizes[40],
        "Outside the subset": sizes[39],
        "A missing value in the model": 1,
    }
    assert flow["clusters"].tolist() == [40] * 5 + [39, 38, 37, 37]
    assert (flow["rows"].diff() == -flow["left_out"])[1:].all()
    with pytest.raises(mc.DataError, match="No day is valid.*1440"):
        mc.valid_days(days, PARTS, min_wear=2000)


def test_a_persons_average_day(days):
    days = days.assign(weekend=days["Time"] % 7 < 2, note=days["Time"].astype(str), sex="f")
    days["w"] = days["Time"] + 1
    people = (
        mc.per_cluster(days.sample(frac=1, random_state=0), PARTS, "ID")
        .set_index("ID")
        .sort_index()
    )
    assert_allclose(
        people[[*PARTS, "Stress", "Age"]], days.groupby("ID")[[*PARTS, "Stress", "Age"]].mean()
    )
    assert people["n_days"].equals(days["ID"].value_counts().sort_index())
    assert "sex" in people
    assert "note" not in people
    weighted = mc.per_cluster(days, PARTS, "ID", "w")["SB"]
    assert_allclose(
        weighted, days.groupby("ID").apply(lambda x: np.average(x["SB"], weights=x["w"]))
    )

    days = days[(days["ID"] > 1) | ~days["weekend"]]
    week = mc.per_cluster(days, PARTS, "ID", {"weekend": {0: 5, 1: 2}})
    assert_allclose(week["SB"], days.pivot_table("SB", "ID", "weekend").dropna() @ [5 / 7, 2 / 7])
    assert mc.flow(week)["clusters"].tolist() == [40, 39, 39]


def test_episodes_add_up_as_minute_by_minute():
    rng = np.random.default_rng(0)
    rows = []
    grid = np.zeros((3, 4, 4 * 1440))
    for person in range(3):
        now = 300
        while now < 3 * 1440:
            start = now + rng.choice([0, 0, 0, 20, -15])
            now = start + rng.integers(30, 500)
            rows.append((person, kind := rng.integers(4), start, now))
            grid[person, kind, start:now] += 1
    diary = pd.DataFrame(rows, columns=["id", "what", "start", "end"]).assign(
        age=lambda x: 30 + x["id"]
    )
    diary["what"] = np.array(list("abcd"))[diary["what"]]
    running = grid.sum(1, keepdims=True)
    cells = np.concatenate([grid / np.maximum(running, 1), running == 0, running > 1], axis=1)
    expected = cells.reshape(3, 6, 4, 1440).sum(3).transpose(0, 2, 1).reshape(12, 6)
    expected = expected[expected[:, 4] < 1440]

    stamps = {
        x: pd.Timestamp("2024-02-28") + pd.to_timedelta(diary[x], "min") for x in ("start", "end")
    }
    clocks = diary.assign(**{name: x.dt.strftime("%H:%M") for name, x in stamps.items()})
    for spelled in (
        diary.assign(**stamps).sample(frac=1, random_state=0).sort_values("id"),
        diary.assign(**stamps).astype({"start": str, "end": str}),
        diary.assign(**{name: x.dt.strftime("%I:%M %p") for name, x in stamps.items()}),
        clocks,
        clocks.assign(date=stamps["start"].dt.date),
    ):
        with pytest.warns(mc.DataWarning, match="have gaps.*have overlaps"):
            found = mc.from_episodes(spelled, "what", "start", "end", "id")
        assert_allclose(found[[*"abcd", "gap", "overlap"]], expected, atol=1e-5)
        assert (found["age"] == 30 + found["id"]).all()
    assert found["date"][1] == pd.Timestamp("2024-02-29")
    with pytest.raises(mc.DataError, match="order"):
        mc.from_episodes(clocks.sample(frac=1, random_state=0), "what", "start", "end", "id")
    with pytest.raises(mc.DataError, match="'start' is before 'end'"):
        mc.from_episodes(diary.assign(**stamps), "what", "end", "start", "id")


def test_a_diary_from_four_to_four():
    diary = pd.DataFrame(
        {"what": ["sleep", "awake", "tv", "sleep"], "from": ["04:00", "07:00", "22:00", "00:30"]}
    ).assign(to=["07:00", "22:00", "00:30", "04:00"], date="2024-03-01")
    day = mc.from_episodes(diary, "what", "from", "to", day_start="04:00")
    assert day[["sleep", "awake", "tv", "gap"]].to_numpy().tolist() == [[390, 900, 150, 0]]
    assert mc.from_episodes(diary, "what", "from", "to")["sleep"].tolist() == [180, 210]


@pytest.mark.parametrize(
    ("episodes", "day_start"),
    [
        # Dated by the calendar, by the diary's day, and by the morning after.
        ([(1, "01:00", "07:00"), (1, "07:00", "01:00"), (2, "01:00", "07:00")], "04:00"),
        ([(1, "04:00", "07:00"), (1, "07:00", "01:00"), (1, "01:00", "04:00")], "04:00"),
        ([(1, "23:00", "05:00"), (1, "05:00", "23:00"), (2, "23:00", "06:00")], "00:00"),
    ],
)
def test_each_way_to_date_episodes_gives_the_same_day(episodes, day_start):
    diary = pd.DataFrame(episodes, columns=["day", "start", "end"])
    diary["what"] = ["sleep", "wake", "sleep"]
    if day_start == "00:00":
        diary.loc[3] = [2, "06:00", "22:00", "wake"]
    days = mc.from_episodes(diary, "what", "start", "end", day_start=day_start).set_index("day")
    assert days.loc[1, ["sleep", "wake", "gap"]].tolist() == [360, 1080, 0]


def test_nights_without_sleep_are_left_out_however_common_and_days_without_work_stay():
    days = pd.DataFrame({"sleep": [450, 0, 0, 480, 500], "work": [480, 500, 450, 0, 0]})
    days["rest"] = 1440 - days.sum(axis=1)
    assert mc.valid_days(days, list(days)).index.tolist() == [0, 3, 4]
