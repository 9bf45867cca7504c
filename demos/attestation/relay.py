"""Stands for the host's network: passes connections on to a port, and records every byte."""

import socket
import sys
import threading
from typing import BinaryIO


def copy(source: socket.socket, sink: socket.socket, record: BinaryIO) -> None:
    while data := source.recv(65536):
        record.write(data)
        sink.sendall(data)


def main(own_port: str, port: str, path: str) -> None:
    with socket.create_server(("127.0.0.1", int(own_port))) as listener:
        with open(path, "ab", buffering=0) as record:
            while True:
                near, _ = listener.accept()
                far = socket.create_connection(("127.0.0.1", int(port)))
                for ends in ((near, far), (far, near)):
                    threading.Thread(
                        target=copy, args=(*ends, record), daemon=True
                    ).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
