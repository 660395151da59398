"""Real nginx on loopback, before one gateway or several in turn."""

from tests.harness import free_port
from tests.harness.gateways import answers

DEFAULT = ""
"""It speaks HTTP/1.0 to the gateway, drops `Upgrade`, and refuses a request over 1 MB."""
WEBSOCKETS = """
    proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
    proxy_set_header Host $http_host;
"""
REFUSING_WEBSOCKETS = "if ($http_upgrade) { return 403; }"
REFUSING_BOTH = 'if ($uri !~ "^/(readyz|v1/sdk/)") { return 403; }'
BUFFERING = "proxy_ignore_headers X-Accel-Buffering; gzip on; gzip_types *; gzip_min_length 0;"
"""Holds back a response until it ends."""

_CONFIG = """
daemon off; master_process off; pid {home}/pid; error_log stderr; events {{}}
http {{
    log_format routes '$uri $upstream_addr $args'; access_log {home}/access routes;
    client_body_temp_path {home}/body; proxy_temp_path {home}/proxy; fastcgi_temp_path {home}/fastcgi;
    uwsgi_temp_path {home}/uwsgi; scgi_temp_path {home}/scgi;
    upstream gateways {{ {servers} }}
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://gateways; {directives} }} }}
}}
"""


class Nginx:
    def __init__(self, home, port):
        self.url = f"http://127.0.0.1:{port}"
        self._log = home / "access"

    def requests(self, path):
        """The gateway's address and the query, for each finished request to this path."""
        rows = [line.split(" ") for line in self._log.read_text().splitlines()]
        return [(row[1], row[-1]) for row in rows if row[0] == path]

    def upstreams(self, path):
        return {address for address, _ in self.requests(path)}


async def start(stack, program, gateways, directives=DEFAULT):
    port = free_port()
    home = stack.directory / f"nginx-{port}"
    home.mkdir()
    servers = " ".join(f"server 127.0.0.1:{gateway.port};" for gateway in gateways)
    (home / "conf").write_text(_CONFIG.format(home=home, port=port, servers=servers, directives=directives))
    process = stack.process(program("nginx"), "-e", "stderr", "-p", home, "-c", home / "conf")
    proxy = Nginx(home, port)
    await process.until(lambda: answers(f"{proxy.url}/readyz"), "nginx to answer")
    return proxy
