"""Serve a folder on the loopback address, with ranges as an object store has, and print the port: server.py FOLDER"""

import socket
import sys

from aiohttp import web

if __name__ == "__main__":
    listener, application = socket.create_server(("127.0.0.1", 0)), web.Application()
    application.router.add_static("/", sys.argv[1])
    print(listener.getsockname()[1], flush=True)
    web.run_app(application, sock=listener, print=None)
