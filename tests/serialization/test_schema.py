import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blemish
from blemish import ModelError
from blemish.serialization.schema import declare_schema, decode_value, encode_value


@declare_schema("test_record", "values", weights="old_weights")
@dataclass
class Record:
    values: object
    weights: np.ndarray


KEYS = st.sampled_from(["type", "member", "items", "a/b"]) | st.text(max_size=3)
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["array", "mapping"]),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(KEYS, children, max_size=3),
)


@given(VALUES)
def test_round_trip_keeps_user_keys_as_data(values):
    arrays = {}
    encoded = json.loads(json.dumps(encode_value(Record(values, np.arange(3)), "root", arrays)))
    decoded = decode_value(encoded, arrays.__getitem__)
    assert list(encoded) == ["type", "values", "old_weights"]
    assert (decoded.values, decoded.weights.tolist()) == (values, [0, 1, 2])


def test_renamed_field_needs_explicit_key():
    with pytest.raises(TypeError, match="weights"):
        declare_schema("test_renamed", "values old_weights")(Record)


@pytest.mark.parametrize("encoded", [{"type": "os.system"}, {"type": "test_record", "future_key": 1}])
def test_unknown_component_is_refused(encoded):
    with pytest.raises(ModelError, match=encoded["type"]):
        decode_value(encoded, {}.__getitem__)


@pytest.mark.parametrize("reader", ["blemish.api.model_files", "blemish.batch.ray_runner"])
def test_model_reader_imports_every_schema(reader):
    root = Path(blemish.__file__).parent
    modules = [
        ".".join(path.relative_to(root.parent).with_suffix("").parts)
        for path in root.rglob("*.py")
        if "declare_schema(" in path.read_text(encoding="utf-8")
    ]
    program = f"import sys, {reader}; print([name for name in {modules} if name not in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
