"""Health, metrics, and the reload and rollback of models."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel

from blemish.serving.http.parameters import reject_unknown_parameters
from blemish.serving.monitoring.alarms import Status
from blemish.serving.station import Station


class ModelHealth(BaseModel):
    file: str
    id: str
    previous: str | None


class RecipeHealth(BaseModel):
    name: str
    number: int
    views: int | None
    drift: bool
    models: list[ModelHealth]


class Health(BaseModel):
    status: Status
    model: str
    alarms: dict[str, str]
    recipes: list[RecipeHealth]


def create_monitoring_router(station: Station) -> APIRouter:
    router = APIRouter()

    @router.get(
        "/health",
        name="health",
        response_model=Health,
        responses={503: {"model": Health, "description": "A fault"}},
    )
    async def get_health(response: Response) -> dict[str, Any]:
        health = station.get_health()
        response.status_code = 503 if health["status"] == "fault" else 200
        return health

    @router.get("/metrics", name="metrics", response_class=Response)
    def get_metrics() -> Response:
        """In the Prometheus text format."""
        return Response(generate_latest(station.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @router.post(
        "/reload",
        name="reload",
        response_model=Health,
        responses={422: {"description": "The file is refused, and the previous model stays active"}},
    )
    def reload_model(request: Request) -> dict[str, Any]:
        """Reloads every model file now. A change to one is also detected within a second."""
        reject_unknown_parameters(request.query_params)
        errors = [model.reload_model() for recipe in station.recipes.values() for model in recipe.models]
        if any(errors):
            raise HTTPException(422, " ".join(filter(None, errors)))
        return station.get_health()

    @router.post("/rollback", name="rollback", response_model=Health)
    def roll_back_model(
        request: Request, recipe: str | None = None, view: str | None = None
    ) -> dict[str, Any]:
        """Activates the previous model. `recipe` and `view` are needed where there are several."""
        reject_unknown_parameters(request.query_params, ["recipe", "view"])
        names = list(station.recipes)
        selected = station.recipes.get(names[0] if recipe is None and len(names) == 1 else recipe or "")
        if selected is None:
            raise HTTPException(400, f"`recipe` must be one of: {', '.join(names)}.")
        number = selected.find_view(view or "") if selected.view_names else 1
        if number is None:
            raise HTTPException(400, f"`view` must be one of: {', '.join(selected.view_names)}.")
        selected.get_model(number).roll_back()
        return station.get_health()

    return router
