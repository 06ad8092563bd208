"""Times as people type them."""

from datetime import UTC, datetime

import pytest

from tidegate.daemon.history.points import parse_point, when

NOW = datetime(2027, 1, 2, 12, 0, tzinfo=UTC)
BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("now", "01-02T12:00"),
        ("10m", "01-02T11:50"),
        ("-10m", "01-02T11:50"),
        (" 1h30m ", "01-02T10:30"),
        ("1,5 Hours ago", "01-02T10:30"),
        ("1 day, 2 mins ago", "01-01T11:58"),
        ("9:05", "01-02T08:05"),
        ("23:00", "01-01T22:00"),
        ("9am", "01-02T08:00"),
        ("12:30:15.5 PM", "01-02T11:30:15.5"),
        ("09:05Z", "01-02T09:05"),
        ("09:05 UTC+2", "01-02T07:05"),
        ("yesterday", "2026-12-31T23:00"),
        ("Today at 10:00", "01-02T09:00"),
        ("2027-01-02", "01-01T23:00"),
        ("2027-01-02T10:00:03.120Z", "01-02T10:00:03.120"),
        ("2027-01-02 10:00:03,120", "01-02T09:00:03.120"),
        ("2027-01-02T10:00-08:00", "01-02T18:00"),
        ("2027/01/02 10:00 CET", "01-02T09:00"),
        ("2027-07-01 10:00", "07-01T08:00"),
        ("Jan 2 10:00:03", "01-02T09:00:03"),
        ("Dec 31 10:00", "2026-12-31T09:00"),
        ("2 January 2027, 10:00", "01-02T09:00"),
        ("13.01.2027 10:00", "01-13T09:00"),
        ("1/13/2027 10:00", "01-13T09:00"),
        ("@1798891200", "01-02T12:00"),
    ],
)
def test_a_time_means_what_its_typist_does(zone, typed, meant):
    zone(BERLIN)
    year = "" if meant.startswith("2026") else "2027-"
    assert parse_point(typed, NOW) == datetime.fromisoformat(f"{year}{meant}Z")


@pytest.mark.parametrize("typed", ["1200", "#1200", "1,200"])
def test_a_number_is_a_position(typed):
    assert parse_point(typed, NOW) == 1200


@pytest.mark.parametrize("name", ["UTC", BERLIN, "<-03>3", "PST8PDT"])
def test_a_time_that_we_print_can_be_pasted_back(zone, name):
    zone(name)
    assert parse_point(when(NOW), NOW) == NOW


def test_in_a_file_a_time_without_a_date_falls_within_the_file(zone):
    begins = datetime(2026, 5, 1, 22, 0, tzinfo=UTC)
    assert parse_point("23:00", NOW, begins) == datetime(2026, 5, 1, 23, 0, tzinfo=UTC)
    assert parse_point("01:00", NOW, begins) == datetime(2026, 5, 2, 1, 0, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("01/02/2027", "could be 2027-01-02 or 2027-02-01"),
        ("10:00 PST", "zone PST is ambiguous"),
        ("999999 weeks ago", "out of range"),
        *(
            (typed, "is not an event's number")
            for typed in ("", "soon", "25:00", "14.05", "-5", "10 ms", "3 months ago")
        ),
    ],
)
def test_what_is_unclear_is_refused_with_the_cause(zone, typed, cause):
    with pytest.raises(ValueError, match=cause):
        parse_point(typed, NOW)
