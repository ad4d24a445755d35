"""Response classes that several routes use."""

import json
from typing import Any

from fastapi.responses import Response


class AsciiJsonResponse(Response):
    """Escapes non-ASCII text, since a file that is played as a camera may have a name that is invalid Unicode."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()
