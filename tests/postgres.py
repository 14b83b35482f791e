"""A throw-away PostgreSQL server on loopback, made from the binaries on this machine."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path


def binaries():
    on_path = shutil.which("pg_ctl")
    found = [on_path] if on_path else sorted(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"))
    return Path(found[-1]).parent if found else None


class Server:
    def __init__(self, *settings):
        self.folder = Path(tempfile.mkdtemp(prefix="unlost-postgres-"))
        # PostgreSQL refuses to run as root.
        self.user = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self.options = " ".join(
            f"-c {setting}"
            for setting in (f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", *settings)
        )
        self._run("initdb", "-D", "data", "-U", "unlost", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()

    def start(self):
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", self.options, "-w", "start")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "-D", "data", "-m", mode, "-w", "stop")

    def remove(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def new_url(self):
        """The URL of an empty schema."""
        import psycopg

        schema, url = f"s{uuid.uuid4().hex}", f"postgresql://unlost@127.0.0.1:{self.port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{url}?options=-csearch_path%3D{schema}"

    def _run(self, program, *arguments):
        command = [binaries() / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)
