"""The host's benchmark writes a journal by hand, so a change to the journal can break it."""

from benchmarks import host


def test_a_host_opens_the_journal_that_the_benchmark_writes(monkeypatch):
    monkeypatch.setattr(host, "_RUNS", 1)
    assert host.attach(100) > 0  # it checks that the last turn came back
