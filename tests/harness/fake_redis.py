"""The program of `FakeRedisServer`. Its argument is the port."""

import socket
import sys

from fakeredis import TcpFakeServer


class Server(TcpFakeServer):
    request_queue_size = 128  # A connection that finds the queue full is tried again only after a second.

    def server_bind(self):
        # It writes each reply of a pipeline apart, and with Nagle's algorithm the second would wait 40 ms.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        super().server_bind()


if __name__ == "__main__":
    Server(("127.0.0.1", int(sys.argv[1]))).serve_forever()
