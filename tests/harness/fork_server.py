"""Imports a program's libraries once, and starts each of its processes as a fork. See forks.py.

It is run as a file. A request is one packet of JSON, sent with four descriptors: where to report the child's pid and
then its exit code, and the child's stdin, stdout and stderr. A pytest worker gets a fifth, to send requests of its own.
"""

import atexit
import ctypes
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import warnings
from contextlib import nullcontext, suppress
from importlib import import_module


def serve(control, preloaded):
    """Returns only in a child, with its request. The server exits when the tests hang up."""
    reports, (woken, wake) = {}, socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # After Ctrl-C the tests still end their children.
    while True:
        readable = select.select([control, woken], [], [])[0]
        if woken in readable:
            woken.recv(4096)
            while reports and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with suppress(BrokenPipeError), open(reports.pop(ended[0]), "w") as report:
                    print(os.waitstatus_to_exitcode(ended[1]), file=report)
        if control not in readable:
            continue
        packet, descriptors, *_ = socket.recv_fds(control, 1 << 20, 5)
        if not packet:
            os._exit(0)
        request, (report, *streams) = json.loads(packet), descriptors
        known = len(sys.modules)
        with warnings.catch_warnings(action="error") if streams[3:] else nullcontext():
            for module in request["preload"]:
                with suppress(Exception):  # The child meets the same error, and shows it.
                    import_module(module)
        if len(sys.modules) != known:
            ours = {"__main__", *sys.stdlib_module_names}
            preloaded[:] = [name for name in sys.modules if name.partition(".")[0] not in ours]
        for script in getattr(sys.modules.get("farcall.store.scripts"), "SCRIPTS", {}).values():
            script.sha  # noqa: B018  Assembling the Lua takes each process a fifth of a second.
        gc.freeze()
        if pid := os.fork():
            reports[pid] = report
            for each in streams:
                os.close(each)
            continue

        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if request["detached"]:
            os.setsid()
        for number, each in enumerate(streams[:3]):
            os.dup2(each, number)
        if streams[3:]:
            request["env"]["TESTS_FORK_SERVER"] = str(os.dup(streams[3]))
        os.write(report, b"%d\n" % os.getpid())  # Only now may it be sent a signal.
        for each in (*descriptors, *reports.values()):
            os.close(each)
        for each in (control, woken, wake):
            each.close()
        return request


def keep(names):
    """Keeps Python from taking these modules apart as it exits, which would copy most of the server's memory."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([sys.modules.pop(name, None) for name in names]))


def run(request):
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    if not os.environ.get("PYTHONUNBUFFERED"):  # So that a test still notices a missing flush.
        sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    gc.enable()
    match request["arguments"]:
        case ["-m", *arguments]:
            sys.argv = arguments
            sys.path.insert(0, request["cwd"])
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        case ["-c", code]:
            sys.argv = ["-c"]
            exec(code, {"__name__": "__main__"})
        case ["-P", *arguments]:
            sys.argv = arguments
            runpy.run_path(sys.argv[0], run_name="__main__")
        case arguments:
            sys.argv = arguments
            sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
            runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    preloaded = []
    atexit.register(keep, preloaded)  # Registered first, so it runs last.
    run(serve(socket.socket(fileno=int(sys.argv[1])), preloaded))
