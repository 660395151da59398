"""Redis as it is deployed: under Sentinel, as a Cluster, and behind TLS with an ACL user.

Their methods block, so beside an event loop call them with `asyncio.to_thread`.
"""

import contextlib
import re
import subprocess
import time

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from tests.harness.processes import ROOT, free_port
from tests.harness.redis_server import RedisServer
from tests.harness.waiting import PATIENCE

# A replica syncs at once, and its offset moves often enough for a cluster to count it as synced.
_REPLICATING = {"repl_diskless_sync_delay": 0, "repl_ping_replica_period": 1}


def until(check, what):
    """The first true value of `check()`. A server that is out of reach counts as not yet."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(redis.RedisError):
            if value := check():
                return value
        time.sleep(0.02)
    raise AssertionError(f"Still waiting after {PATIENCE} s for {what}")


def follows(replica, master):
    link = replica.ask("INFO", "replication")
    return link.get("master_port") == master.port and link["master_link_status"] == "up"


class _Group:
    """Several servers with one URL. Keywords are every data server's configuration."""

    real = True

    def __init__(self, directory, config):
        self.directory = directory
        self.config = _REPLICATING | config
        self._members = []

    def _add(self, kind=RedisServer, **config):
        directory = self.directory / f"member-{len(self._members)}"
        directory.mkdir()
        self._members.append(kind(directory, **config))
        return self._members[-1]

    def start(self):
        try:
            self._form()
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        for member in self._members:
            member.kill()

    stop = kill


class _Sentinel(RedisServer):
    def command(self):
        path, *options = super().command()
        return [path, self.directory / "sentinel.conf", "--sentinel", *options]


class SentinelGroup(_Group):
    """A master, its replicas (together `servers`) and `sentinels`, which fail over after `down_after_ms`."""

    service = "main"

    def __init__(self, directory, *, replicas=1, sentinels=3, down_after_ms=1000, **config):
        super().__init__(directory, config)
        self.servers = [self._add(**self.config) for _ in range(1 + replicas)]
        self.sentinels = [self._add(_Sentinel) for _ in range(sentinels)]
        self.url = f"redis+sentinel://{_addresses(self.sentinels)}/{self.service}"
        self._down_after_ms = down_after_ms

    def _form(self):
        master, *replicas = [server.start() for server in self.servers]
        for replica in replicas:
            replica.ask("REPLICAOF", "127.0.0.1", master.port)
        until(lambda: all(follows(each, master) for each in replicas), "the replicas to sync")
        for number, sentinel in enumerate(self.sentinels):
            lines = [
                f"myid {number:040}",
                f"monitor main 127.0.0.1 {master.port} {len(self.sentinels) // 2 + 1}",
                f"down-after-milliseconds main {self._down_after_ms}",
                "failover-timeout main 3000",
                *(f"known-replica main 127.0.0.1 {each.port}" for each in replicas),
                *(
                    f"known-sentinel main 127.0.0.1 {each.port} {other:040}"
                    for other, each in enumerate(self.sentinels)
                    if each is not sentinel
                ),
            ]
            (sentinel.directory / "sentinel.conf").write_text("".join(f"sentinel {x}\n" for x in lines))
            sentinel.config = {}
            sentinel.start()

    @property
    def master(self):
        """The server that the first living sentinel names."""
        sentinel = next(each for each in self.sentinels if each.process.alive)
        _, port = sentinel.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)
        return next(each for each in self.servers if each.port == int(port))

    def fail_over(self):
        """Have a replica promoted while the master lives. Returns the new master."""
        old, sentinel = self.master, next(each for each in self.sentinels if each.process.alive)
        until(lambda: sentinel.ask("SENTINEL", "FAILOVER", self.service), "a failover to begin")
        return self.replaced(old)

    def replaced(self, old):
        """Wait until another server is the master, and return it."""
        until(lambda: self.master is not old, "a new master")
        return self.master

    def rejoin(self, server):
        """Start a dead server again, as a replica, and wait until it has synced."""
        master = self.master
        server.config["replicaof"] = f"127.0.0.1 {master.port}"
        server.restart()
        until(lambda: follows(server, master), "the old master to sync")


class Cluster(_Group):
    """`shards` masters with `replicas` each; together, `servers`. A `key` stands for its slot."""

    def __init__(self, directory, *, shards=3, replicas=0, node_timeout_ms=1500, **config):
        super().__init__(directory, config)
        clustered = {
            "cluster_enabled": "yes",
            "cluster_node_timeout": node_timeout_ms,
            "cluster_require_full_coverage": "no",
            "cluster_replica_validity_factor": 0,
            "cluster_allow_replica_migration": "no",
        }
        self.servers = [
            self._add(**clustered | self.config, cluster_port=free_port())
            for _ in range(shards * (1 + replicas))
        ]
        self.url = f"redis+cluster://{_addresses(self.servers[:shards])}"
        self._shards = shards

    def _form(self):
        servers, shards = [server.start() for server in self.servers], self._shards
        self._ids = {server: server.ask("CLUSTER", "MYID") for server in servers}
        for number, master in enumerate(servers[:shards]):
            first, beyond = (REDIS_CLUSTER_HASH_SLOTS * each // shards for each in (number, number + 1))
            master.ask("CLUSTER", "ADDSLOTSRANGE", first, beyond - 1)
            master.ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, server in enumerate(servers):
            for other in servers[:number]:
                server.ask("CLUSTER", "MEET", "127.0.0.1", other.port, other.config["cluster_port"])
        for number, replica in enumerate(servers[shards:]):
            master = servers[number % shards]
            until(lambda r=replica, m=master: r.ask("CLUSTER", "REPLICATE", self._ids[m]), "nodes to meet")
        self.settle()

    def settle(self):
        """Wait until every living server serves, and all agree on every master and living replica."""

        def agreed():
            living = self._living()
            views = {
                frozenset(
                    (first, master[1], frozenset(each[1] for each in replicas))
                    for first, _, master, *replicas in server.ask("CLUSTER", "SLOTS")
                )
                for server in living
            }
            listed = {port for _, master, replicas in next(iter(views)) for port in (master, *replicas)}
            healthy = all("cluster_state:ok" in each.ask("CLUSTER", "INFO") for each in living)
            return len(views) == 1 and healthy and listed >= {each.port for each in living}

        until(agreed, "the cluster to settle")

    def master(self, key):
        return self._holders(key)[0]

    def replica(self, key):
        return self._holders(key)[1]

    def fail_over(self, key):
        """Have the slot's replica take over in good order. Returns it."""
        old, new = self._holders(key)[:2]
        new.ask("CLUSTER", "FAILOVER")
        return self.replaced(key, old)

    def replaced(self, key, old):
        """Wait until another server is the slot's master, and return it."""
        until(lambda: self.master(key) is not old, "a new master")
        return self.master(key)

    def rejoin(self, server):
        """Start a dead server again, and wait until it has its place."""
        server.restart()
        self.settle()

    @contextlib.contextmanager
    def migrating(self, key):
        """Move the slot to another master, as `redis-cli --cluster reshard` does. Half has moved inside."""
        slot, source = key_slot(key.encode()), self.master(key)
        masters = [each for each in self._living() if each.ask("ROLE")[0] == "master"]
        target = next(each for each in masters if each is not source)

        def move(count):
            if keys := source.ask("CLUSTER", "GETKEYSINSLOT", slot, count):
                source.ask("MIGRATE", "127.0.0.1", target.port, "", 0, PATIENCE * 1000, "KEYS", *keys)
            return keys

        target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", self._ids[source])
        source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", self._ids[target])
        move(source.ask("CLUSTER", "COUNTKEYSINSLOT", slot) // 2)
        yield target
        while move(1000):
            pass
        for master in dict.fromkeys([target, source, *masters]):
            master.ask("CLUSTER", "SETSLOT", slot, "NODE", self._ids[target])

    def _living(self):
        return [each for each in self.servers if each.process.alive]

    def _holders(self, key):
        slot, by_port = key_slot(key.encode()), {each.port: each for each in self.servers}
        ranges = self._living()[0].ask("CLUSTER", "SLOTS")
        return next([by_port[x[1]] for x in nodes] for first, last, *nodes in ranges if first <= slot <= last)


class SecuredServer(RedisServer):
    """Its `url` is TLS, for a user with just the ACL rules in docs/redis.md. `port` is the plain one."""

    password = "p@ss/word"

    def __init__(self, directory, **config):
        self.certificate, key = directory / "server.crt", directory / "server.key"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test"
        files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", self.certificate]
        subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
        self.tls_port = free_port()
        tls = {"tls_port": self.tls_port, "tls_cert_file": self.certificate, "tls_key_file": key}
        super().__init__(directory, tls_auth_clients="no", **tls | config)
        self.url = f"rediss://farcall:p%40ss%2Fword@127.0.0.1:{self.tls_port}?ssl_ca_certs={self.certificate}"

    def start(self):
        rules = re.search(r"ACL SETUSER farcall (.*?)```", (ROOT / "docs/redis.md").read_text(), re.DOTALL)[1]
        rules = rules.replace("PASSWORD", self.password).replace("~farcall:", "~test-*:").replace("'", "")
        super().start().ask("ACL", "SETUSER", "farcall", *rules.replace("\\\n", "").split())
        return self


def _addresses(servers):
    return ",".join(f"127.0.0.1:{each.port}" for each in servers)
