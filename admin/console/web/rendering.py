"""Pages from templates. Jinja escapes every value, and no template marks one as safe."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from importlib.metadata import version

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from mmga.admin.console.web import charts, wording

_LOCAL_PAGE = re.compile(r"(/|(/[\w-]+)+)(\?[\w=&%.+*~-]*)?", re.ASCII)
_DONE = {
    "queued": "You asked for a new analysis. It makes a new report only if something changes.",
    "confirmed": "You confirmed these details. The study is queued for a new analysis under them.",
    "resent": "You asked to send the report again. Its deliveries are listed below.",
    "unsent": "No destination takes this report, so nothing was queued.",
    "retried": "You asked to try again the deliveries that were given up.",
    "unsaved": "Your session had ended, so your last action was not saved. Do it again.",
    "applied": "The operating point is set. It holds from the next analysis on.",
    "undone": "The last change is undone.",
    "acknowledged": "What could be acknowledged is cleared. Any problem that is still listed needs its cause repaired.",
    "unacknowledged": "Nothing was cleared. A problem that is listed ends only when its cause is repaired.",
    "unretried": "Nothing was queued. If deliveries are still listed as given up, their line says what they need.",
    "password": "Your password is set, and your other sessions have ended.",
    "signed": "You have signed. The node makes the new report, and lists its deliveries below.",
    "queue_end": "You have reached the end of the queue. Any study that you passed over is listed here.",
    "changed": "The change is made.",
}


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
    "when": wording.when,
    "day": wording.day,
    "duration": wording.duration,
    "person": lambda name: wording.person(name) or "No name",
    "prose": wording.prose,
    "sentence": wording.sentence,
    "words": lambda key: str(key).replace("_", " "),
    "count": "{:,}".format,
    "score": lambda value: "\u2013" if value is None else f"{value:.3f}",
    "percent": lambda share, digits=0: "\u2013" if share is None else f"{share:.{digits}%}",
}


def page(request: Request, name: str, /, *, status: int = 200, **values: object) -> HTMLResponse:
    """Render ``templates/NAME.html`` with ``values``, and with those that every page uses."""
    site = request.app.state.site
    done = request.query_params.get("done", "")
    shared = {"me": request.state.caller, "settings": site.settings, "now": site.reading.clock()}
    shared |= {"done": _DONE.get(done), "is_undone": done in ("unsaved", "unsent", "unacknowledged", "unretried")}
    template = _TEMPLATES.get_template(f"{name}.html")
    return HTMLResponse(template.render({"error": None, **shared, **values}), status)


def after(path: str, done: str) -> RedirectResponse:
    """Redirect to ``path``, which then shows the message for the key ``done``. A reload does not repeat the action."""
    joint = "&" if "?" in path else "?"
    return RedirectResponse(f"{path}{joint}done={done}", 303)


def local_page(address: str) -> str | None:
    """Return ``address`` if it is a path of the console with any query, and so is safe to go to. Otherwise None."""
    return address if _LOCAL_PAGE.fullmatch(address) else None


def referring_page(request: Request) -> str:
    """Return the path and query of the page that the request came from, or "" if the browser does not say."""
    return re.sub(r"^https?://[^/]*", "", request.headers.get("referer", ""))


def is_for_program(request: Request) -> bool:
    """Return whether the request is for the API or DICOMweb, and not for a page."""
    return f"{request.scope['path']}/".startswith(("/api/", "/dicom-web/"))


def refusal(request: Request, status: int, reason: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return an error response: JSON for a program, a page for a person."""
    if is_for_program(request):
        return JSONResponse({"detail": reason}, status, headers)
    title = "That was not done" if status == HTTPStatus.CONFLICT else HTTPStatus(status).phrase.capitalize()
    back = local_page(referring_page(request)) if request.method == "POST" and request.state.caller else None
    return page(request, "refusal", status=status, title=title, reason=reason, back=back)
