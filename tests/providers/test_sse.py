from codecs import BOM_UTF8
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_ext.providers.faults import Fault
from kernel_ext.providers.http.sse import EventReader

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
lines = st.text("ab {}:é好🌍\u2028\u0085\x0b\x0c", min_size=1).filter(str.strip)
cuts = st.lists(st.integers(0, 300))
noise = st.sampled_from([": keep-alive", "event: message", "id: 7", "retry: 10", "unknown: field"])


def events_of(body, cuts=(), limit=10_000):
    reader = EventReader(limit)
    pieces = [body[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    return [*(event for piece in pieces for event in reader.feed(piece)), *reader.close()]


@seeded
@given(
    st.lists(st.tuples(st.lists(noise, max_size=2), st.lists(lines, min_size=1, max_size=3))),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([b"", BOM_UTF8]),
    cuts,
)
def test_events_come_out_as_they_went_in(events, newline, start, cuts):
    written = [
        line for others, data in events for line in (*others, *(f"data: {d}" for d in data), "")
    ]
    body = start + "".join(line + newline for line in written).encode()
    expected = ["\n".join(data) for _, data in events]
    assert events_of(body, cuts) == events_of(body, range(len(body))) == expected


@seeded
@given(st.lists(st.sampled_from([b"data:", b"\r", b"\n", b" ", b"{", b":", b"\xff", b"x"])), cuts)
def test_any_bytes_read_the_same_however_they_are_split(fragments, cuts):
    body = b"".join(fragments)
    assert events_of(body, cuts) == events_of(body)


def test_the_last_event_needs_no_blank_line():
    assert events_of(b"data:1\n\ndata: 2") == ["1", "2"]


@pytest.mark.parametrize("stump", ["d", "data", "data: "])
def test_an_event_cut_before_its_data_is_not_lost(stump):
    assert events_of(f"data: 1\n\n{stump}".encode()) == ["1", stump]


def test_a_json_object_outside_any_event_is_not_lost():
    assert events_of(b'data: 1\n\n{\n "error": 1\n}\n') == ["1", '{\n "error": 1\n}']


@pytest.mark.parametrize("piece", [b"x" * 10, b"data: x\n", b"data:\n", b"{\n"])
def test_an_endless_line_or_event_hits_the_limit(piece):
    with pytest.raises(Fault, match="max_event_bytes"):
        events_of(piece * 200, range(0, 2000, 10), limit=100)


def test_the_limit_is_for_one_event_and_not_for_all():
    assert len(events_of(b"data: 1234567890\n\n" * 200, limit=100)) == 200
