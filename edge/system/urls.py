"""Network addresses, and HTTP requests to them. An error never quotes an address, which may hold a password."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, unquote, urlsplit

from earedge.errors import EarEdgeError

if TYPE_CHECKING:
    import httpx2


@dataclass(frozen=True)
class Endpoint:
    name: str  # the redacted URL
    host: str
    url: SplitResult = field(repr=False)
    login: tuple[str, str] | None = field(repr=False)  # user name and password


def redact_url(url: str) -> str:
    """Return only the scheme, host and port: cameras and webhooks also carry secrets in the path and the query."""
    parts = re.fullmatch(r"(\w+://)(?:[^/?#]*@)?((?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?)(?:[/?#][^@]*)?", url)
    return parts[1] + parts[2] if parts else f"{url.partition(':')[0]}://…"


def parse_login(url: SplitResult) -> tuple[str, str] | None:
    return (unquote(url.username), unquote(url.password or "")) if url.username else None


def parse_endpoint(address: str, schemes: tuple[str, str]) -> Endpoint:
    """Parse and validate `address`. `schemes` are the plain and the encrypted one."""
    try:
        url = urlsplit(address.strip())
        host = (url.hostname or "").encode("idna").decode()
        # An unescaped / or # in a password would turn the user into the host, and the password into a path.
        is_login_split = "@" in url.path + url.query + url.fragment and url.netloc.endswith(
            (":", f":{url.port}")
        )
        if url.scheme in schemes and host and " " not in host and url.port != 0 and not is_login_split:
            return Endpoint(redact_url(f"{url.scheme}://{url.netloc}"), host, url, parse_login(url))
    except ValueError:
        pass
    raise EarEdgeError(
        f"write the address as {schemes[0]}://[USER:PASSWORD@]HOST[:PORT][/PATH], or with {schemes[1]}://; "
        "percent-encode any / ? # or @ in the password and the path"
    )


class HttpClient:
    """Sends each request on a new connection, through no proxy, and follows no redirect.

    It uses httpx2's transport directly, because `httpx2.Client` logs every URL with its path and query.
    """

    def __init__(self, timeout_s: float, *, verifies_tls: bool = True) -> None:
        import ssl

        import httpx2

        self._timeouts = httpx2.Timeout(timeout_s).as_dict()
        self._transport = httpx2.HTTPTransport(
            verify=verifies_tls and ssl.create_default_context(),
            limits=httpx2.Limits(max_keepalive_connections=0),
        )

    def send_request(self, request: "httpx2.Request") -> "httpx2.Response":
        """Return the response with its body unread; the caller closes it. Raises OSError."""
        request.headers.update(
            {"User-Agent": "earedge", "Accept-Encoding": "identity", "Connection": "close"}
        )
        request.extensions["timeout"] = self._timeouts
        with translate_http_errors():
            response = self._transport.handle_request(request)
        response.request = request
        return response


@contextmanager
def translate_http_errors() -> Iterator[None]:
    """Replace an error of httpx2 with the OSError that caused it, or else with one that quotes nothing."""
    import httpx2

    try:
        yield
    except httpx2.InvalidURL:
        raise OSError(errno.EINVAL, "the address is invalid") from None
    except httpx2.HTTPError as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, OSError):
            cause = cause.__cause__ or cause.__context__
        raise cause or OSError(errno.EPROTO, "it gave no valid HTTP response") from None
