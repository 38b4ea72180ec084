import pytest
from support import run_cli

from blemish.cli.app import app
from blemish.cli.messages import get_command_parameters, rewrite_arguments


@pytest.mark.parametrize(
    ("argv", "message", "expected"),
    [
        ("watch m in", "`part_pattern` does not match", "--part-pattern does not match"),
        ("teach add", 'pass `method="dn4"` or `epochs=N`', "pass --method dn4 or --epochs N"),
        ("teach", "`good='my parts'`", "--good 'my parts'"),
        ("teach", '`accept={"pits": 40}`', "--accept pits=40"),
        ("teach", '`review=["a", "b"]`', "--review a --review b"),
        ("teach", "`tta=True`, `tta=False`", "--tta, no --tta"),
        ("studio", "`browser=False`", "--no-browser"),
        ("suggest", "`count` and `model`", "--count and --model"),
        ("add", "`model` and `images`", "MODEL and IMAGE"),
        ("separate", "`budget`, `review_budget=0.1`", "--review, --review 0.1"),
        ("backbone train", "`network`", "--network"),
        ("inspect", "`ok`, `epochs` and `blemish audit`", "`ok`, `epochs` and `blemish audit`"),
    ],
)
def test_arguments_are_rewritten_for_command(argv, message, expected):
    assert rewrite_arguments(message, get_command_parameters(app, argv.split())) == expected


def test_error_names_flag():
    run = run_cli("evaluate", "missing", "--folds", 1)
    assert (run.returncode, run.stderr) == (2, "Error: --folds must be at least 2, not 1.\n")


def test_log_message_names_flag():
    before = """
import blemish, logging
def warn(*arguments, **options):
    logging.getLogger("blemish.audit").warning("Try `preset='fast'`.")
    raise SystemExit
blemish.audit = warn
"""
    assert run_cli("audit", "missing", before=before).stderr == "Try --preset fast.\n"
