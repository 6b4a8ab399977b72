"""Pebble, Let's Encrypt's test authority, with a DNS server of its own. It really validates, and only on loopback."""

import json
import os
import signal
import socket
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, STDOUT

import httpx2
from cryptography import x509
from harness import PATIENCE, eventually, site
from manual import Reader
from ports import free_port

NAME = "events.test"
"""The server's name. No public DNS has it."""


@dataclass
class Pebble:
    folder: Path
    process: subprocess.Popen[bytes]
    origin: str
    dns_admin_url: str
    port: int
    """Where it validates, in place of 443."""

    @property
    def domain(self) -> str:
        return f"{NAME}:{self.port}"

    @property
    def root(self) -> Path:
        return self.folder / "root.pem"

    @property
    def intermediate(self) -> Path:
        return self.folder / "intermediate.pem"

    def add_record(self, name: str = NAME, address: str = "127.0.0.1") -> None:
        assert address.startswith("127.")
        record = {"host": name, "addresses": [address]}
        httpx2.post(f"{self.dns_admin_url}/add-a", json=record, trust_env=False).raise_for_status()

    def serve(self, reader: Reader) -> None:
        """Becomes the authority of the servers that the reader starts, and puts its name in place of the manual's."""
        reader.environment["ACME_DIRECTORY"] = f"{self.origin}/dir"
        reader.environment["SSL_CERT_FILE"] = str(self.folder / "cert.pem")
        reader.stand_ins["events.example.com"] = self.domain
        reader.origins.add(f"https://{self.domain}")

    def count(self, text: str) -> int:
        """How often its log has this text."""
        return (self.folder / "pebble.log").read_text().count(text)

    def trust(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.root)

    def certificate_at(self, address: str = "127.0.0.1") -> x509.Certificate:
        """Connects as a client that trusts only Pebble's root, and returns the certificate that it verified."""
        with (
            socket.create_connection((address, self.port), PATIENCE) as connection,
            self.trust().wrap_socket(connection, server_hostname=NAME) as tls,
        ):
            return x509.load_der_x509_certificate(tls.getpeercert(binary_form=True) or b"")

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Requests wait meanwhile."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


@contextmanager
def running_pebble(folder: Path, lifetime: int = 86400) -> Iterator[Pebble]:
    """Its certificates last for `lifetime` seconds. A name has no address until `add_record` gives it one."""
    *listeners, http_port, tls_port = (free_port() for _ in range(6))
    directory, admin, dns, dns_admin = (f"127.0.0.1:{port}" for port in listeners)
    cert, key = self_signed(folder)
    config = {
        "listenAddress": directory,
        "managementListenAddress": admin,
        "certificate": str(cert),
        "privateKey": str(key),
        "httpPort": http_port,
        "tlsPort": tls_port,
        "certificateValidityPeriod": lifetime,
    }
    (folder / "pebble.json").write_text(json.dumps({"pebble": config}))
    off = [f"-{flag}=" for flag in ("http01", "https01", "tlsalpn01", "defaultIPv4", "defaultIPv6")]
    with (
        logged(folder, "pebble-challtestsrv", f"-dns01={dns}", f"-management={dns_admin}", *off),
        logged(folder, "pebble", "-config=pebble.json", f"-dnsserver={dns}") as process,
    ):
        for port in listeners:
            eventually(f"Pebble's port {port}", partial(accepts, "127.0.0.1", port))
        pebble = Pebble(folder, process, f"https://{directory}", f"http://{dns_admin}", tls_port)
        with httpx2.Client(verify=ssl.create_default_context(cafile=cert), timeout=PATIENCE, trust_env=False) as http:
            pebble.root.write_text(http.get(f"https://{admin}/roots/0").text)
            pebble.intermediate.write_text(http.get(f"https://{admin}/intermediates/0").text)
        yield pebble


@contextmanager
def logged(folder: Path, program: str, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    # By default Pebble sleeps, refuses good nonces and skips a second validation, each at random.
    steady = {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0", "PEBBLE_AUTHZREUSE": "0"}
    path, environment = folder / f"{program}.log", {"PATH": os.environ["PATH"], **steady}
    with (
        path.open("w") as log,
        subprocess.Popen(
            [program, *arguments], cwd=folder, env=environment, stdin=DEVNULL, stdout=log, stderr=STDOUT
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
            print(path.read_text())


def accepts(address: str, port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((address, port)) == 0


def self_signed(folder: Path) -> tuple[Path, Path]:
    """Writes a certificate for 127.0.0.1, and its key."""
    command = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 -subj /CN=loopback
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem"""
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"


@contextmanager
def https_site(folder: Path, address: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
    """Serves a folder, with a self-signed certificate that it writes there as `cert.pem`. It gives the origin."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*self_signed(folder))
    with site(folder, address, port, context) as origin:
        yield origin


def write_starter(reader: Reader, command: str, port: int) -> None:
    """Has `serve --domain` write its config in an empty folder, and stop before it takes the config's fixed ports.

    It stops because its public port is in use. At the next start, the reader moves the config to free ports.
    """
    assert not reader.config.exists()
    with socket.create_server(("127.0.0.1", port)):
        reader.paste(f"! {command}")
    reader.sees(f"wrote mcp-events.toml\ncannot listen on …:{port}")
