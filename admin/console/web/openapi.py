"""What the API's routers share, and the names under which its types are published."""

import json
import re
from dataclasses import dataclass
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer

BEARER = Depends(HTTPBearer(auto_error=False, description="From `mmga token add`."))
"""Only for the OpenAPI document. The middleware checks the token."""

PUBLISHED_NAMES = {
    "CountResponse": "Count",
    "NodeStatus": "Status",
    "OperatingPointDetail": "Tuning",
    "PointRequest": "Wanted",
    "ReadRequest": "Said",
    "ReportDetail": "Report",
    "SliceReference": "KeptSlice",
    "StoredLesion": "Place",
}
"""The schema name of each class that was released under another name. Generated clients rely on these."""

_REFUSAL = {
    "title": "HTTPValidationError",
    "type": "object",
    "properties": {"detail": {"title": "Detail", "type": "string"}},
    "required": ["detail"],
}
"""What a 422 holds here. FastAPI's own schema has a list in ``detail``."""


@dataclass(frozen=True)
class CountResponse:
    count: int


class PinnedApi(FastAPI):
    """An application whose OpenAPI document uses :data:`PUBLISHED_NAMES` in place of the classes' names."""

    def openapi(self) -> dict[str, Any]:
        """Return the document, with the names replaced in its references, schema keys and titles."""
        text = json.dumps(super().openapi())
        text = re.sub(r"(?<=#/components/schemas/)\w+", lambda found: PUBLISHED_NAMES.get(found[0], found[0]), text)
        document: dict[str, Any] = json.loads(text)
        schemas = document["components"]["schemas"]
        for class_name, published in PUBLISHED_NAMES.items():
            schemas[published] = schemas.pop(class_name) | {"title": published}
        schemas["HTTPValidationError"] = _REFUSAL
        return document
