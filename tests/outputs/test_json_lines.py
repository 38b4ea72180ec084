import json

import blemish
from blemish.outputs.json_lines import open_json_lines_sink
from blemish.outputs.sink import ResultRecord


def test_record_after_partial_line_starts_a_new_line(tmp_path):
    path = tmp_path / "results.jsonl"
    path.write_bytes(b'{"image": "partial')
    record = ResultRecord(blemish.Result.from_error("a.png", "unreadable", "model"))
    with open_json_lines_sink(str(path)) as sink:
        sink.write(record)
    assert json.loads(path.read_text().splitlines()[1]) == record.to_dict()
