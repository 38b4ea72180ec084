"""Industrial surface inspection from very few examples."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from blemish.errors import BlemishError, DataError, ImageError, ModelError

if TYPE_CHECKING:
    from blemish.api.audit import audit
    from blemish.api.compare import compare
    from blemish.api.demo import demo
    from blemish.api.evaluate import evaluate
    from blemish.api.inspector import Inspector
    from blemish.api.model_files import add, info, load, remove
    from blemish.api.project import Project
    from blemish.api.separate import separate
    from blemish.api.suggest import suggest
    from blemish.api.teach import teach
    from blemish.batch.runner import inspect
    from blemish.evaluation.metrics import Evaluation
    from blemish.experiments.registry import reproduce
    from blemish.outputs.annotations import export
    from blemish.serving.reporting.api import report
    from blemish.serving.service import serve, watch
    from blemish.structures.result import Finding, Result, Verdict

__all__ = [
    "BlemishError",
    "DataError",
    "Evaluation",
    "Finding",
    "ImageError",
    "Inspector",
    "ModelError",
    "Project",
    "Result",
    "Verdict",
    "add",
    "audit",
    "compare",
    "demo",
    "evaluate",
    "export",
    "info",
    "inspect",
    "load",
    "remove",
    "report",
    "reproduce",
    "separate",
    "serve",
    "suggest",
    "teach",
    "watch",
]

# Imported on first use, so that `blemish --help` does not wait for the runtime.
_MODULE_BY_NAME = {
    "compare": "api.compare",
    "audit": "api.audit",
    "separate": "api.separate",
    "suggest": "api.suggest",
    "teach": "api.teach",
    "Project": "api.project",
    "demo": "api.demo",
    "evaluate": "api.evaluate",
    "export": "outputs.annotations",
    "report": "serving.reporting.api",
    "reproduce": "experiments.registry",
    "Evaluation": "evaluation.metrics",
    "Inspector": "api.inspector",
    "inspect": "batch.runner",
    **dict.fromkeys(("serve", "watch"), "serving.service"),
    **dict.fromkeys(("add", "info", "load", "remove"), "api.model_files"),
    **dict.fromkeys(("Finding", "Result", "Verdict"), "structures.result"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'blemish' has no attribute {name!r}")
    return getattr(import_module(f"blemish.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
