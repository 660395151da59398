"""The playground of `farcall dev`. It hands out tokens with no sign-in, so it answers only this machine."""

from functools import partial
from ipaddress import ip_address

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse

from farcall_gateway.auth.identity import Forbidden, mint_token
from farcall_gateway.http.static_files import STATIC, Assets

SESSION = "playground"
USER = "you"

_PAGE_HEADERS = {
    "Cache-Control": "no-cache",
    # No other site may frame the page and have its buttons clicked.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
}
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


async def _only_this_machine(request: Request) -> None:
    # Check the host name too, against DNS rebinding: another site can point its own name at 127.0.0.1.
    local = _is_loopback(request.client and request.client.host) and _is_loopback(request.url.hostname)
    if not local or any(header in request.headers for header in _PROXY_HEADERS):
        raise Forbidden("The playground answers only this machine, at localhost or 127.0.0.1.")


def add_playground(app: FastAPI, secret: str) -> None:
    """Serve the playground at `/playground` of a gateway's app. For development only."""
    routes = APIRouter(dependencies=[Depends(_only_this_machine)], include_in_schema=False)

    @routes.get("/")
    @routes.get("/playground/")
    async def home(request: Request) -> RedirectResponse:
        return RedirectResponse(request.url.replace(path=request.url_for("playground").path))

    @routes.get("/playground", name="playground")
    async def page() -> FileResponse:
        return FileResponse(STATIC / "playground" / "index.html", headers=_PAGE_HEADERS)

    @routes.post("/playground/token")
    async def token(request: Request) -> JSONResponse:
        # Not the gateway's list of origins: being allowed to connect is not being allowed to sign in.
        if request.headers.get("origin") != f"{request.url.scheme}://{request.headers['host']}":
            raise Forbidden("Only the playground's own page gets a token here.")
        mint = partial(mint_token, secret, session=SESSION, expires_in=600)
        tokens = {
            "session": SESSION,
            "page": mint(user=USER, scopes=("tools", "approve", "chat")),
            "agent": mint(user="agent", scopes=("call",)),
        }
        return JSONResponse(tokens, headers={"Cache-Control": "no-store"})

    app.include_router(routes)
    app.mount("/playground", Assets("playground", _PAGE_HEADERS))
