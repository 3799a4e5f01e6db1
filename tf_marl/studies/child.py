"""Runs `tf-marl` as a child process, which saves and ends once anything happens on its standard input.

The parent writes to that pipe to stop the child, and the system closes it if the parent is killed.
"""

import contextlib
import os
import runpy
import signal
import socket
import threading

_SECONDS_FOR_SIGNAL = 0.5


def main() -> None:
    parent, nowhere = os.dup(0), os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signals.settimeout(_SECONDS_FOR_SIGNAL)
    signal.set_wakeup_fd(wakeup.fileno())

    def watch() -> None:
        if not os.read(parent, 1):  # It said nothing, so it is gone, and nobody reads the output.
            os.dup2(nowhere, 1)
            os.dup2(nowhere, 2)
        # Ctrl-C reaches the child too, and a second signal would end it before it has saved.
        with contextlib.suppress(TimeoutError):
            while {signal.SIGINT, signal.SIGTERM}.isdisjoint(signals.recv(64)):
                pass
            return
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    runpy.run_module("tf_marl", run_name="__main__")


if __name__ == "__main__":
    main()
