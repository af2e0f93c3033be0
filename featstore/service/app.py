"""The service's routes put together, and its errors as answers."""

import logging
from collections.abc import Sequence
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp

from featstore.errors import DamageError, FeatstoreError
from featstore.service import layer_routes, record_routes
from featstore.service.confined import OutsideError, confined
from featstore.service.guard import Guard, refusal
from featstore.service.page import page_router
from featstore.service.served import Served
from featstore.service.views import Views
from featstore.storage.layout import Layout

log = logging.getLogger(__name__)


def make_app(layout: Layout, views: Views, tokens: Sequence[str], on_loopback: bool) -> ASGIApp:
    # FastAPI's own pages of docs load scripts from elsewhere.
    app = FastAPI(
        title="featstore",
        version=version("featstore"),
        description="A store's activations, words and results, read-only.",
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    served = app.state.served = Served(confined(layout))
    for router in (record_routes.router, layer_routes.router, page_router(served, views)):
        app.include_router(router)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        problems = (f"{each['loc'][-1]}: {each['msg']}." for each in error.errors())
        return refusal(422, " ".join(problems))

    @app.exception_handler(FeatstoreError)
    @app.exception_handler(OSError)
    async def failed(_: Request, error: Exception) -> Response:
        reason = served.public(error)
        if not isinstance(error, OSError):
            return refusal(404, reason)
        log.warning("%s", error)
        if isinstance(error, OutsideError | PermissionError):
            return refusal(403, reason)
        return JSONResponse({"detail": reason, "damaged": isinstance(error, DamageError)}, 500)

    return Guard(app, tokens, on_loopback)
