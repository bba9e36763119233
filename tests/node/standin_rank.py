"""Holds a device called nvidia0 open, and plays NCCL's status port. It prints each line that it is sent.

Usage: standin_rank.py DEVICE HOST PORT BEHAVIOUR [ANSWER_FILE]
"""

import fcntl
import os
import signal
import socket
import struct
import sys
import threading
import time

SIOCSIFFLAGS, UP = 0x8914, 1


def serve(connection, behaviour, answer):
    for line in connection.makefile("rb"):
        print(line.decode().strip(), flush=True)
        if behaviour == "silent":
            continue
        if line.startswith(b"set "):
            connection.sendall(b"ERROR: Unknown command " + line if behaviour == "old" else b"OK\n")
            continue
        while behaviour == "endless":
            connection.sendall(b"x" * 65536)
        while behaviour == "dripping":
            connection.sendall(b"x")
            time.sleep(0.05)
        connection.sendall(answer)
        return


def listen(listener, behaviour, answer):
    while True:
        connection, _ = listener.accept()
        print("connection", flush=True)
        try:
            with connection:
                serve(connection, behaviour, answer)
        except OSError:
            pass


def main(device, host, port, behaviour, path=os.devnull):
    signal.alarm(60)
    os.open(device, os.O_PATH)
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP))
    if behaviour == "forking":
        if os.fork() == 0:
            time.sleep(60)
    elif behaviour != "closed":
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, int(port)), family=family, reuse_port=True)
        with open(path, "rb") as file:
            threading.Thread(target=listen, args=(listener, behaviour, file.read()), daemon=True).start()
    print("ready", flush=True)
    for line in sys.stdin:
        print(line.strip(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
