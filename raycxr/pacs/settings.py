"""How the service meets a PACS: who may call, where results go, and TLS."""

import ipaddress
import re
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field

from raycxr.errors import InputError
from raycxr.serving.settings import is_loopback, validated
from raycxr.settings import Settings

AUTHORIZATION_VARIABLE = "RAYCXR_PACS_AUTHORIZATION"
_AE_TITLE = r"[!-\[\]-~](?:[ -\[\]-~]{0,14}[!-\[\]-~])?"  # ASCII without the backslash
_DICOM_ADDRESS = re.compile(rf"({_AE_TITLE})@\[?([^@\s\[\]/]+?)\]?:(\d{{1,5}})")


class PacsSettings(Settings):
    spool: str
    send_to: str  # AETITLE@HOST:PORT for C-STORE, or the URL of a DICOMweb service
    dicom_port: int | None = Field(None, ge=1, le=65535)
    dicomweb_port: int | None = Field(None, ge=1, le=65535)
    ae_title: str = "RAYCXR"
    allow_callers: tuple[str, ...] = ()
    dicom_host: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_ca: str | None = None
    send_tls: bool = False  # for C-STORE; a URL says so itself
    study_wait_seconds: float = Field(10, gt=0)  # without a further image, a study is complete
    spool_megabytes: float = Field(4096, gt=0)
    readers: int = Field(6, ge=1, le=64)  # studies that are read at once
    result_objects: Literal["both", "report", "capture"] = "both"

    @property
    def host(self) -> str:
        return self.dicom_host or ("0.0.0.0" if self.allow_callers else "127.0.0.1")

    def server_tls(self) -> ssl.SSLContext | None:
        """With `tls_ca`, a caller must show a certificate that it has signed."""
        if not self.tls_cert:
            return None
        with _plain_tls_errors():
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.tls_ca)
            context.load_cert_chain(self.tls_cert, self.tls_key)
        context.verify_mode = ssl.CERT_REQUIRED if self.tls_ca else ssl.CERT_NONE
        return context

    def client_tls(self) -> ssl.SSLContext:
        with _plain_tls_errors():
            context = ssl.create_default_context(cafile=self.tls_ca)
            if self.tls_cert:
                context.load_cert_chain(self.tls_cert, self.tls_key)
        return context


@contextmanager
def _plain_tls_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"The TLS files cannot be used ({error.strerror}); give --tls-cert, --tls-key and "
            "--tls-ca as PEM files, with the key that belongs to the certificate."
        ) from None


def load_pacs_settings(values: Mapping[str, Any]) -> PacsSettings:
    has_port = values.keys() & {"dicom_port", "dicomweb_port"}
    if not has_port or not {"spool", "send_to"} <= values.keys():
        raise InputError(
            "To take studies from a PACS, give --dicom-port or --dicomweb-port, --spool DIR and "
            "--send-to AETITLE@HOST:PORT (or a URL)."
        )
    settings = validated(PacsSettings, values)
    if not re.fullmatch(_AE_TITLE, settings.ae_title):
        raise InputError("--ae-title is wrong; give 1 to 16 ASCII characters, with no backslash.")
    if "://" in settings.spool:
        raise InputError("The spool cannot be in a bucket; give --spool a folder on a disk.")
    if not settings.allow_callers and not is_loopback(settings.host):
        raise InputError(
            f"Listening on '{settings.host}' would let anyone send studies; name the PACS with "
            "--allow-caller AETITLE@HOST."
        )
    if settings.tls_key and not settings.tls_cert:
        raise InputError("--tls-key is of no use alone; give --tls-cert too.")
    if dicom_address(settings.send_to) is None and settings.send_tls:
        raise InputError("--send-tls is for C-STORE; for DICOMweb, give an https:// URL.")
    return settings


def dicom_address(send_to: str) -> tuple[str, str, int] | None:
    """Return the AE title, host and port, or None for the URL of a DICOMweb service."""
    if re.match(r"https?://[^/]", send_to):
        if "@" in urlsplit(send_to).netloc:
            raise InputError(
                "A password in --send-to would show in the list of processes; put the value of "
                f"the Authorization header in {AUTHORIZATION_VARIABLE}."
            )
        return None
    if (match := _DICOM_ADDRESS.fullmatch(send_to)) and 0 < int(match[3]) < 2**16:
        return match[1], match[2], int(match[3])
    raise InputError(
        "--send-to is wrong; give AETITLE@HOST:PORT, or a DICOMweb URL such as "
        "https://pacs/dicom-web."
    )


@dataclass(frozen=True)
class Callers:
    """Who may send studies. With no rules, the service is on loopback and admits everyone."""

    rules: tuple[tuple[str, ipaddress.IPv4Network | ipaddress.IPv6Network], ...]

    @classmethod
    def of(cls, allowed: tuple[str, ...]) -> Self:
        """Read entries of the form [AETITLE@]HOST, where HOST may be a network."""
        parts = [entry.rpartition("@") for entry in allowed]
        return cls(tuple((title, it) for title, _, host in parts for it in _networks(host)))

    def admit(self, address: str, ae_title: str | None = None) -> bool:
        """Without an AE title, as in DICOMweb, the address alone decides."""
        caller = ipaddress.ip_address(address.removeprefix("::ffff:"))
        return not self.rules or any(
            caller in network and (ae_title is None or title in ("", ae_title))
            for title, network in self.rules
        )


def _networks(host: str) -> set[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    try:
        return {ipaddress.ip_network(host, strict=False)}
    except ValueError:
        pass
    try:
        return {ipaddress.ip_network(it[4][0]) for it in socket.getaddrinfo(host, None)}
    except OSError, ValueError:
        raise InputError(
            f"The caller's host '{host}' is unknown; give --allow-caller as AETITLE@HOST, HOST or "
            "a network such as 10.1.2.0/24."
        ) from None
