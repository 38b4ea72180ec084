import pytest

from blemish import progress


@pytest.mark.parametrize(("options", "expected"), [({}, "Task: 100 of 100"), ({"unit": "%"}, "Task: 100%")])
def test_unit_is_independent_of_total(monkeypatch, caplog, options, expected):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    with caplog.at_level("INFO", progress.logger.name):
        assert list(progress.track_progress(range(100), "Task", 100, **options)) == list(range(100))
    assert caplog.messages[-1] == expected
