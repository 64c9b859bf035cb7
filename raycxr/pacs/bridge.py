"""The way of a study: a receiver, the spool, the model, the spool again, and a sender."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pydicom
from pynetdicom import _config as pynetdicom_settings  # documented, despite its name

from raycxr.errors import InputError
from raycxr.imaging.dicom import read_header
from raycxr.imaging.errors import ImageError, check_file_size
from raycxr.pacs.dimse_receiver import receiving_c_store
from raycxr.pacs.intake import Intake
from raycxr.pacs.notices import Notices, silence_libraries
from raycxr.pacs.results import encoded, result_objects
from raycxr.pacs.senders import RejectedError, UnreachableError, sender_for
from raycxr.pacs.settings import PacsSettings
from raycxr.pacs.spool import Batch, Spool, make_private
from raycxr.pacs.stow_receiver import receiving_stow
from raycxr.pacs.study import StudyImage, StudyResult
from raycxr.serving.messages import Unable
from raycxr.serving.schema import Outcome
from raycxr.storage import Location
from raycxr.storage.locks import locked

Gateway = Callable[..., Any]  # calls a method of the gateway, and gives `Unable` if that fails
LONGEST_PAUSE_SECONDS = 30
MOST_ATTEMPTS = 30  # about a quarter of an hour; then a study is answered as not read
FRONTAL_WAITS = 6  # a study without a frontal image waits this many times as long
_STUDIES_REMEMBERED = 100_000
_FAILED = "The service failed on this image again and again; send the study once more."


class _TryAgainError(Exception):
    pass


def _pause(attempts: int) -> float:
    return min(LONGEST_PAUSE_SECONDS, 2 ** min(attempts, 10) / 4)


class Bridge:
    def __init__(self, settings: PacsSettings, spool: Spool) -> None:
        self.settings, self.spool, self.notice = settings, spool, Notices()
        self._sender, self._stopping = sender_for(settings), threading.Event()
        self._answered: OrderedDict[str, None] = OrderedDict()
        # Threads would gain nothing here, and at first each would load highdicom's large tables.
        self._writing = threading.Lock()
        self._decoder_sees_spool = True
        self._threads: list[threading.Thread] = []

    def start_delivering(self) -> None:
        self._start(self._deliver_all)

    def start_reading(self, gateway: Gateway) -> None:
        for _ in range(self.settings.readers):
            self._start(self._read_all, gateway)

    def stop(self) -> None:
        """What is not finished stays in the spool for the next start."""
        self._stopping.set()
        self.spool.close()
        for thread in self._threads:
            thread.join()

    def _start(self, work: Callable[..., None], *arguments: Any) -> None:
        self._threads.append(threading.Thread(target=work, args=arguments, daemon=True))
        self._threads[-1].start()

    def _read_all(self, gateway: Gateway) -> None:
        while batch := self.spool.next_to_read():
            try:
                self._read(batch, gateway)
            except Exception as error:  # one study must not end the thread that reads the others
                cause = error if isinstance(error, _TryAgainError) else f"{type(error).__name__}."
                self.notice(f"A study stays in the spool, and will be read again: {cause}")
                batch.attempts += 1
                self.spool.read_later(batch, _pause(batch.attempts))

    def _read(self, batch: Batch, gateway: Gateway) -> None:
        images = [self._read_image(it, batch, gateway) for it in batch.images()]
        if len({(it.outcome.model.model, it.outcome.model.precision) for it in images}) > 1:
            raise _TryAgainError("The model was replaced meanwhile.")
        study = StudyResult(images) if images else None
        if not study or (not study.has_frontal and batch.study in self._answered):
            self.spool.finish(batch)  # such as a lateral view that follows its frontal one late
        elif not study.has_frontal and not batch.has_waited_for_frontal:
            batch.has_waited_for_frontal = True
            self.spool.read_later(batch, (FRONTAL_WAITS - 1) * self.settings.study_wait_seconds)
        else:
            self._answered[batch.study] = None
            if len(self._answered) > _STUDIES_REMEMBERED:
                self._answered.popitem(last=False)
            with self._writing:
                results = list(map(encoded, result_objects(study, self.settings.result_objects)))
            self.spool.exchange(batch, results)

    def _read_image(self, file: Path, batch: Batch, gateway: Gateway) -> StudyImage:
        if self._stopping.is_set():
            raise _TryAgainError("The service is stopping.")
        data = file.read_bytes()
        outcome: Outcome | Unable
        try:
            check_file_size(len(data))
        except ImageError as error:
            outcome = Outcome(_sure(gateway("model")), error=error.kind, reason=error.reason)
        else:
            outcome = self._ask(gateway, file, data)
        if isinstance(outcome, Unable) and batch.attempts >= MOST_ATTEMPTS:
            outcome = Outcome(_sure(gateway("model")), error="failed", reason=_FAILED)
        return StudyImage(read_header(data), _sure(outcome))

    def _ask(self, gateway: Gateway, file: Path, data: bytes) -> Outcome | Unable:
        """Name the file where the decoder can open it, as on one machine. Else send its bytes."""
        outcome: Outcome | Unable
        if self._decoder_sees_spool:
            outcome = gateway("read_for_pacs", file)
            if not isinstance(outcome, Unable):
                return outcome
        outcome = gateway("read_for_pacs", data)
        if not isinstance(outcome, Unable):
            self._decoder_sees_spool = False
        return outcome

    def _deliver_all(self) -> None:
        failures = 0
        while not self._stopping.is_set():
            if (batch := self.spool.next_to_deliver(seconds=1)) is None:
                self._sender.close()
                continue
            try:
                self._deliver(batch)
            except Exception as error:
                cause = error if isinstance(error, UnreachableError) else type(error).__name__
                self.notice(
                    f"Cannot deliver to {self.settings.send_to} ({cause}). Results wait in the "
                    "spool, and are sent as soon as it answers."
                )
                self._sender.close()
                self.spool.deliver_later(batch, 0)  # behind the others, in case it is the cause
                self._stopping.wait(_pause(failures := failures + 1))
            else:
                if failures:
                    self.notice(f"{self.settings.send_to} answers again.")
                failures = 0
        self._sender.close()

    def _deliver(self, batch: Batch) -> None:
        for file in batch.results():
            try:
                self._sender.send(pydicom.dcmread(file))
            except RejectedError as error:
                self.notice(
                    f"{self.settings.send_to} refuses a result ({error}). It waits in the spool, "
                    "and is offered again."
                )
            else:
                self.spool.remove(batch, file)
        if batch.results():
            batch.attempts += 1
            self.spool.deliver_later(batch, _pause(batch.attempts) * batch.attempts**0.5)
        else:
            self.spool.finish(batch)


def _sure(reply: Any) -> Any:
    if isinstance(reply, Unable):
        raise _TryAgainError(reply.reason)
    return reply


@contextmanager
def open_bridge(settings: PacsSettings, key_digest: str | None = None) -> Iterator[Bridge]:
    """Receive studies and deliver results. Studies are read once `start_reading` is called."""
    silence_libraries()
    pynetdicom_settings.LOG_HANDLER_LEVEL = "none"
    folder = Path(settings.spool).expanduser().absolute()
    make_private(folder)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(Location.of(folder)))
        except InputError as error:
            raise InputError(str(error).replace("--out", "--spool")) from None
        spool = Spool(folder, int(settings.spool_megabytes * 2**20), settings.study_wait_seconds)
        bridge = Bridge(settings, spool)
        stack.callback(bridge.stop)
        intake = Intake(spool, bridge.notice)
        if port := settings.dicom_port:
            stack.enter_context(receiving_c_store(settings, port, intake))
        if port := settings.dicomweb_port:
            stack.enter_context(receiving_stow(settings, port, intake, key_digest))
        bridge.start_delivering()
        ways = {"C-STORE": settings.dicom_port, "STOW-RS": settings.dicomweb_port}
        ports = " and ".join(f"{way} on {settings.host}:{it}" for way, it in ways.items() if it)
        bridge.notice(f"{settings.ae_title} takes {ports}. Results go to {settings.send_to}.")
        yield bridge
