import json
from contextlib import closing

import pytest

import blemish
from blemish.outputs.sink import ResultRecord, format_timestamp
from blemish.serving import history as history_module
from blemish.serving.history import open_history
from blemish.serving.monitoring.alarms import AlarmEvent
from blemish.serving.parts import Decision
from blemish.serving.sinks.result_log import ResultLog

CRACK = blemish.Finding("crack", 0.9, (1, 2, 3, 4))


def create_record(seconds, verdict="ok", recipe="lid", part_id=None):
    findings = [CRACK] if verdict == "ng" else []
    result = blemish.Result(
        image=None,
        verdict=blemish.Verdict(verdict),
        label="crack" if findings else "good",
        findings=findings,
        size=(64, 48),
        model="model",
    )
    return ResultRecord(result, time=format_timestamp(seconds), recipe=recipe, part_id=part_id)


def test_period_and_recipe_select_parts_across_chunks(log, monkeypatch):
    monkeypatch.setattr(history_module, "READ_CHUNK_ROWS", 2)
    records = [create_record(number // 3, recipe="ab"[number % 2]) for number in range(12)]
    log.write_text("".join(f"{record.to_json()}\n" for record in records))
    with open_history(log) as history:
        parts = history.iter_parts(format_timestamp(1), format_timestamp(3))
        assert [part.id for part in parts] == [record.id for record in records[3:9]]
        assert [part.id for part in history.iter_parts(recipe="b")] == [record.id for record in records[1::2]]
        assert history.get_time_range() == (records[0].time, records[-1].time)


def test_old_damaged_and_partial_lines_are_tolerated(log):
    old_fields = ("image", "verdict", "label", "findings", "model", "id", "time", "part_id")
    values = create_record(1, "ng", part_id="caf\udce9").to_dict()
    line = create_record(2).to_json()
    log.write_text(json.dumps({name: values[name] for name in old_fields}) + f"\n[]\ntext\n{line[:20]}")
    with open_history(log) as history:
        (part,) = history.iter_parts()
    assert (part.recipe, part.part_id, part.label) == (None, "caf?", "crack")
    assert part.views == [(1, "ng", "crack", (0, 0), [CRACK])]
    with log.open("a") as file:
        file.write(f"{line[20:]}\n")
    with open_history(log) as history:
        assert [part.verdict for part in history.iter_parts()] == ["ng", "ok"]
    log.write_text("text")
    with pytest.raises(blemish.BlemishError, match="other than results"), open_history(log):
        pass


def test_counts_queue_and_decisions_survive_rotation_and_restart(log):
    records = [create_record(1, verdict, part_id=f"A{verdict}") for verdict in ("ng", "review", "ok")]
    with closing(ResultLog(log, has_outbox=False)) as result_log:
        result_log.append_records(records[:2])
        log.rename(log.with_suffix(".old"))
        result_log.append_records(records[2:])
        for verdict in (blemish.Verdict.NG, blemish.Verdict.OK):
            result_log.history.add_decision(records[0].id, Decision(verdict, None, 1, "Li", records[0].time))
    with closing(ResultLog(log, has_outbox=False)) as result_log, open_history(log) as history:
        assert sorted(history.get_shift_counts()[1]) == [
            ("lid", "ng", "crack", 1),
            ("lid", "ok", "", 1),
            ("lid", "review", "", 1),
        ]
        assert [part.id for part in history.list_pending_parts(9)] == [records[1].id]
        (part,) = history.search_parts("An", 9)
        assert (part.verdict, part.decision.verdict, part.is_overruled) == ("ng", "ok", True)
        result_log.history.start_shift()
        assert (history.get_shift_counts()[1], history.count_pending_parts(9)) == ([], 0)
        assert len(list(history.iter_parts())) == 3


def test_alarms_overlapping_period_are_listed(log):
    log.touch()
    times = [format_timestamp(seconds) for seconds in range(5)]
    events = [(0, "log", "full"), (1, "log", None), (2, "drift", "darker"), (4, "mqtt", "offline")]
    with open_history(log) as history:
        history.add_alarm_events(AlarmEvent(times[index], name, "", text) for index, name, text in events)
        assert history.list_alarms(times[3], times[4]) == [("drift", "darker", times[2], None)]
        assert history.list_alarms(end=times[1]) == [("log", "full", times[0], times[1])]
