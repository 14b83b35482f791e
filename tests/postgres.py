"""A throw-away PostgreSQL server and a PgBouncer on loopback, made from the binaries on this machine."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path


def binaries():
    on_path = shutil.which("pg_ctl")
    found = [on_path] if on_path else sorted(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"))
    return Path(found[-1]).parent if found else None


def pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def free_port():
    """A port left in TIME_WAIT: a server can bind it by number, and for a minute no other socket is given it."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def wait_for(port, process):
    """Until a server that is starting listens."""
    while process.poll() is None:
        with socket.socket() as client:
            if not client.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.02)
    raise RuntimeError(f"{process.args} ended with status {process.returncode}")


class Server:
    def __init__(self, *settings):
        self.folder = Path(tempfile.mkdtemp(prefix="unlost-postgres-"))
        # PostgreSQL refuses to run as root.
        self.user = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        self.port = free_port()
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

    def new_url(self, port=None):
        """The URL of an empty schema."""
        import psycopg

        schema, url = f"s{uuid.uuid4().hex}", f"postgresql://unlost@127.0.0.1:{port or self.port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{url}?options=-csearch_path%3D{schema}"

    def _run(self, program, *arguments):
        command = [binaries() / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)


class Pooler:
    """PgBouncer in transaction mode. It hands its few sessions out in turn, so a client keeps changing sessions."""

    def __init__(self, server):
        self.server, self.port = server, free_port()
        settings = server.folder / f"pgbouncer-{self.port}.ini"
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port} user=unlost\n"
            f"[pgbouncer]\nlisten_addr=127.0.0.1\nlisten_port={self.port}\nunix_socket_dir=\nauth_type=any\n"
            "pool_mode=transaction\ndefault_pool_size=4\nmin_pool_size=4\nserver_round_robin=1\n"
        )
        self.process = subprocess.Popen([pgbouncer(), "-q", settings], user=server.user)
        wait_for(self.port, self.process)

    def new_url(self):
        return self.server.new_url(self.port)

    def remove(self):
        self.process.kill()
        self.process.wait()
