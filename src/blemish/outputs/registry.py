"""Result sinks that `inspect`, `serve` and `watch` can open by name, through their `sinks` argument."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from blemish.errors import BlemishError
from blemish.outputs.json_lines import open_json_lines_sink
from blemish.outputs.sink import ResultSink

# Takes the target (a path or URL) and returns a context manager that opens and closes the sink.
SinkFactory = Callable[[str], AbstractContextManager[ResultSink]]

RESULT_SINKS: dict[str, SinkFactory] = {
    "jsonl": open_json_lines_sink,
}


def get_sink_factory(name: str) -> SinkFactory:
    if name not in RESULT_SINKS:
        raise BlemishError(f"`sinks` names the unknown sink {name!r}. Available: {', '.join(RESULT_SINKS)}.")
    return RESULT_SINKS[name]
