"""Pages from templates. Jinja escapes every value, and no template marks one as safe."""

from collections.abc import Mapping
from datetime import datetime
from http import HTTPStatus
from importlib.metadata import version

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from mmga.admin.console.web import charts

_DONE = {
    "queued": "The study is queued. A new report follows only if something changes.",
    "resent": "The report is queued for its destinations.",
    "unsent": "No destination takes this report, so nothing was queued.",
    "retried": "The deliveries that were given up are queued again.",
    "applied": "The operating point is set. It holds from the next analysis on.",
    "undone": "The last change is undone.",
    "acknowledged": "The problems that you can clear are cleared.",
    "password": "Your password is set, and your other sessions have ended.",
    "changed": "The change is made.",
}


def _when(seconds: float, form: str = "%Y-%m-%d %H:%M") -> str:
    """In the node's time zone."""
    return datetime.fromtimestamp(seconds).astimezone().strftime(form)


def _day(value: str) -> str:
    return f"{value[:4]}-{value[4:6]}-{value[6:]}" if len(value) == 8 and value.isdecimal() else value


def _person(name: str) -> str:
    family, *others = name.split("^")
    given = " ".join(others).strip()
    return ", ".join(part for part in (family, given) if part) or "No name"


def _duration(seconds: float) -> str:
    for unit, length_s in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length_s:
            return f"{seconds / length_s:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _sentence(phrase: str) -> str:
    return f"{phrase[:1].upper()}{phrase[1:].rstrip('.')}."


_TEMPLATES = Environment(
    loader=PackageLoader("mmga.admin.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"charts": charts, "version": version("mmga")}
_TEMPLATES.filters |= {
    "when": _when,
    "day": _day,
    "duration": _duration,
    "person": _person,
    "sentence": _sentence,
    "words": lambda key: str(key).replace("_", " "),
    "count": "{:,}".format,
    "score": lambda value: "\u2013" if value is None else f"{value:.3f}",
    "percent": lambda share, digits=0: "\u2013" if share is None else f"{share:.{digits}%}",
}


def page(request: Request, name: str, /, *, status: int = 200, **values: object) -> HTMLResponse:
    """Render ``templates/NAME.html`` with ``values``, and with those that every page uses."""
    site = request.app.state.site
    done = _DONE.get(request.query_params.get("done", ""))
    shared = {"me": request.state.caller, "settings": site.settings, "now": site.reading.clock(), "done": done}
    template = _TEMPLATES.get_template(f"{name}.html")
    return HTMLResponse(template.render({"error": None, **shared, **values}), status)


def after(path: str, done: str) -> RedirectResponse:
    """Redirect to ``path``, which then shows the message for the key ``done``. A reload does not repeat the action."""
    return RedirectResponse(f"{path}?done={done}", 303)


def is_for_program(request: Request) -> bool:
    """Return whether the request is for the API or DICOMweb, and not for a page."""
    return f"{request.scope['path']}/".startswith(("/api/", "/dicom-web/"))


def refusal(request: Request, status: int, reason: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return an error response: JSON for a program, a page for a person."""
    if is_for_program(request):
        return JSONResponse({"detail": reason}, status, headers)
    title = "That was not done" if status == HTTPStatus.CONFLICT else HTTPStatus(status).phrase.capitalize()
    return page(request, "refusal", status=status, title=title, reason=reason)
