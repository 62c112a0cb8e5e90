"""A throwaway nginx that spreads requests over replicas, and tries another when one is gone."""

import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.servers.processes import free_port, wait_until

_CONFIGURATION = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
    upstream replicas {{ {servers} }}
    server {{
        listen 127.0.0.1:{port};
        client_max_body_size 3g;
        location / {{
            proxy_pass http://replicas;
            proxy_read_timeout 300s;
            proxy_next_upstream error non_idempotent;
        }}
    }}
}}
"""


class Nginx:
    def __init__(self, folder, ports):
        self.folder, self.ports, self.port = Path(folder), ports, free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self.folder.mkdir()
        servers = " ".join(f"server 127.0.0.1:{port};" for port in self.ports)
        (self.folder / "nginx.conf").write_text(_CONFIGURATION.format(servers=servers, port=self.port))
        self.process = subprocess.Popen(["nginx", "-p", self.folder, "-c", "nginx.conf", "-e", self.folder / "log"])
        wait_until(self._listens, "nginx")
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        if self.process.poll() is not None:
            raise RuntimeError((self.folder / "log").read_text())
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False
