"""Validation of request parameters."""

from collections.abc import Collection, Iterable

from fastapi import HTTPException


def reject_unknown_parameters(names: Iterable[str], allowed: Collection[str] = ()) -> None:
    """Raise status 400 for a name outside `allowed`: ignoring `model=...` would answer for another model."""
    for name in names:
        if name not in allowed:
            raise HTTPException(400, f"Unknown parameter {name!r}. Allowed: {', '.join(allowed) or 'none'}.")
