"""Receiving by C-STORE, and answering C-ECHO."""

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, build_context, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from raycxr.pacs.intake import LARGEST_OBJECT, OUT_OF_RESOURCES, Intake
from raycxr.pacs.settings import Callers, PacsSettings
from raycxr.serving.ports import listening_errors

MOST_ASSOCIATIONS = 10
PDU_BYTES = 2**20
IDLE_SECONDS = 60
# Of several syntaxes that a caller offers together, the first here is taken. So none has to
# decompress a lossless file, and none is made to compress with loss.
TRANSFER_SYNTAXES = [
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.RLELossless,
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
]
TRANSFER_SYNTAXES += [
    it
    for it in (
        *uid.JPEG2000TransferSyntaxes,
        *uid.JPEGLSTransferSyntaxes,
        *uid.JPEGTransferSyntaxes,
    )
    if it not in TRANSFER_SYNTAXES
]
# Every class is accepted, since one refusal would make a PACS fail the whole study's transfer.
_SOP_CLASSES = {Verification, *(it.abstract_syntax for it in AllStoragePresentationContexts)}
_CALLER_NOT_RECOGNISED = 0x01, 0x01, 0x03  # permanent, by the service user, and this reason


def send_at_once(connection: socket.socket) -> None:
    """Without this, TCP holds back the last piece of each message for about 40 ms."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _read_in_large_pieces(event: evt.Event) -> None:
    """pynetdicom reads 4 kB at a time, which is thousands of calls for one image."""
    transport: Any = event.assoc.dul.socket
    connection = transport.socket

    def receive(length: int) -> bytearray:
        data = bytearray()
        while len(data) < length and (piece := connection.recv(min(length - len(data), PDU_BYTES))):
            data += piece
        return data

    transport.recv = receive


class _Server(ThreadedAssociationServer):
    request_queue_size = 64
    daemon_threads = True
    receiver: _Receiver

    def service_actions(self) -> None:
        """pynetdicom would force a full garbage collection, which stops every thread."""

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self.receiver.admits(client_address[0])

    def finish_request(self, request: Any, client_address: Any) -> None:
        """pynetdicom would do the TLS handshake where one silent caller holds up all others."""
        try:
            request.settimeout(IDLE_SECONDS)
            send_at_once(request)
            if tls := self.receiver.tls:
                request = tls.wrap_socket(request, server_side=True)
        except OSError:
            self.receiver.intake.notice(f"The TLS handshake with {client_address[0]} failed.")
            request.close()
        else:
            super().finish_request(request, client_address)


class _Receiver:
    def __init__(self, intake: Intake, callers: Callers, tls: ssl.SSLContext | None) -> None:
        self.intake, self.callers, self.tls = intake, callers, tls

    def admits(self, address: str, ae_title: str | None = None) -> bool:
        if not (is_allowed := self.callers.admit(address, ae_title)):
            caller = f"{ae_title}@{address}" if ae_title else address
            self.intake.notice(f"Refused {caller}, which --allow-caller does not name.")
        return is_allowed

    def on_request(self, event: evt.Event) -> None:
        association: Any = event.assoc
        request = association.requestor.primitive
        if not self.admits(association.requestor.address, request.calling_ae_title):
            association.acse.send_reject(*_CALLER_NOT_RECOGNISED)
            association.kill()
            return
        # Listing only what was asked for spares each association a copy of some 170 contexts.
        asked = {it.abstract_syntax for it in request.presentation_context_definition_list}
        association.acceptor.supported_contexts = [
            build_context(it, [*TRANSFER_SYNTAXES]) for it in asked & _SOP_CLASSES
        ]

    def on_data(self, event: evt.Event) -> None:
        """pynetdicom gathers an object in memory, and has no limit of its own."""
        message = event.assoc.dimse.message
        if message and message.data_set and message.data_set.tell() > LARGEST_OBJECT:
            self.intake.notice(f"Cut off an object of more than {LARGEST_OBJECT // 2**20} MB.")
            event.assoc.dul.socket.socket.close()  # type: ignore[union-attr]

    def on_store(self, event: evt.Event) -> int:
        data = event.encoded_dataset()
        return OUT_OF_RESOURCES if len(data) > LARGEST_OBJECT else self.intake.take(data)[1]


@contextmanager
def receiving_c_store(settings: PacsSettings, port: int, intake: Intake) -> Iterator[None]:
    receiver = _Receiver(intake, Callers.of(settings.allow_callers), settings.server_tls())
    entity = AE(settings.ae_title)
    entity.require_called_aet = True
    entity.maximum_associations, entity.maximum_pdu_size = MOST_ASSOCIATIONS, PDU_BYTES
    entity.network_timeout = IDLE_SECONDS
    entity.add_supported_context(Verification)
    handlers: Any = [
        (evt.EVT_CONN_OPEN, _read_in_large_pieces),
        (evt.EVT_REQUESTED, receiver.on_request),
        (evt.EVT_DATA_RECV, receiver.on_data),
        (evt.EVT_C_STORE, receiver.on_store),
    ]
    with listening_errors(settings.host, port, "--dicom-port"):
        server: Any = entity.make_server(
            (settings.host, port), evt_handlers=handlers, server_class=_Server
        )
    server.receiver = receiver
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        with suppress(ValueError):  # it ends by leaving a list that only `start_server` enters
            server.shutdown()
        for association in server.active_associations:
            association.abort()
