import ast
import json
import re
from pathlib import Path
from typing import get_args

import blemish
from blemish.inspector.quality_gate import DEVIATIONS
from blemish.inspector.reasons import MESSAGES, ReasonCode
from blemish.project.history import StepKind

PACKAGE_DIRECTORY = Path(blemish.__file__).parent
STATIC_DIRECTORY = PACKAGE_DIRECTORY / "studio" / "static"
ENGLISH, CHINESE, LIBRARY = (
    json.loads((STATIC_DIRECTORY / "messages" / f"{name}.json").read_text("utf-8"))
    for name in ("en", "zh", "library")
)
# The modules whose errors a user of the studio can cause.
REACHABLE_MODULES = (
    "studio/**/*.py project/history.py project/store.py project/versions.py data/annotations/*.py "
    "data/class_names.py data/label_table.py data/masks.py io/decoding.py io/tiff.py io/page.py "
    "io/bit_depth.py inspector/tolerances.py teaching/support_set.py teaching/example_extraction.py"
)
UNREACHABLE_PREFIXES = ("There is no project", "{} holds other files", "`mask` has the shape")


def list_error_templates(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.Call(ast.Name("BlemishError" | "DataError" | "ImageError"), [message]):
                parts = message.values if isinstance(message, ast.JoinedStr) else [message]
                yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in parts)


def test_catalogues_have_same_keys_and_placeholders():
    used = {
        key
        for file in STATIC_DIRECTORY.rglob("*.js")
        for key in re.findall(r'\bt\("([^"]+)"', file.read_text("utf-8"))
    }
    used |= {f"history.{kind}" for kind in get_args(StepKind.__value__)}
    assert used < ENGLISH.keys() == CHINESE.keys()
    for key in ENGLISH.keys() - {"separators"}:
        assert set(re.findall(r"{\w+}", ENGLISH[key])) == set(re.findall(r"{\w+}", CHINESE[key])), key


def test_reachable_errors_and_reasons_are_translated():
    paths = [path for pattern in REACHABLE_MODULES.split() for path in PACKAGE_DIRECTORY.glob(pattern)]
    templates = {template for path in paths for template in list_error_templates(path)}
    templates = {template for template in templates if not template.startswith(UNREACHABLE_PREFIXES)}
    reasons = dict(MESSAGES)
    deviation_message = reasons.pop(ReasonCode.OUTSIDE_GOOD_RANGE)
    templates |= {re.sub(r"{\w+}", "{}", message) for message in reasons.values()}
    templates |= {
        deviation_message.format(deviation=word) for pair in DEVIATIONS.values() for word in pair if word
    }
    assert templates - {"{}"} - LIBRARY.keys() == set()


def test_no_message_names_an_argument_or_flag():
    texts = [text for template, entry in LIBRARY.items() for text in (entry["zh"], entry.get("en", template))]
    texts += map(str, [*ENGLISH.values(), *CHINESE.values()])
    assert [text for text in texts if re.search(r"`|--[a-z]", text)] == []
    for template, entry in LIBRARY.items():
        indices = map(int, re.findall(r"{(\d+)", " ".join(entry.values())))
        assert max(indices, default=-1) < template.count("{}"), template
