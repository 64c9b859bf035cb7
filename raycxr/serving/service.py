"""The gateway's work: an upload goes to the decoder, then to all the members at once."""

import asyncio
import logging
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from raycxr.errors import InputError
from raycxr.evaluation.drift import Reference
from raycxr.imaging.decode import Tags
from raycxr.inference.bundle import Bundle, Member, manifest_stamp
from raycxr.inference.choices import with_stated
from raycxr.inference.combining import Reading
from raycxr.runtimes.precision import FULL_PRECISION, Precision
from raycxr.serving.answering import answer_of, describe, drift_reference
from raycxr.serving.audit import AuditRecord
from raycxr.serving.messages import (
    Decoded,
    Decoding,
    Identity,
    Question,
    Release,
    Unable,
    Undecoded,
)
from raycxr.serving.monitoring import Monitor
from raycxr.serving.schema import Answer, Model, Outcome, RefusalError
from raycxr.serving.settings import ServiceSettings

ALL_FINDINGS = "all"
LOAD_SECONDS = 600
_IMAGE_STATUS = {"too_large": 413, "unsupported": 415}
_log = logging.getLogger("ray.serve")


class Remote(Protocol):
    """Calls a method of a deployment, and gives `Unable` if its replica is lost meanwhile."""

    def __call__(self, method: str, *arguments: Any) -> Awaitable[Any]: ...


@dataclass(frozen=True)
class _InUse:
    """A request holds on to one of these from start to end, whatever is swapped meanwhile."""

    bundle: Bundle
    release: Release
    precision: Precision
    model: Model
    reference: Reference

    @classmethod
    def of(cls, bundle: Bundle, precision: Precision) -> Self:
        model, reference = describe(bundle, precision), drift_reference(bundle, precision)
        return cls(bundle, _release_of(bundle), precision, model, reference)


class Service:
    in_use: _InUse

    def __init__(
        self, settings: ServiceSettings, decoder: Remote, hosts: Sequence[Remote], monitor: Monitor
    ) -> None:
        self.settings, self.decoder, self.hosts, self.monitor = settings, decoder, hosts, monitor
        self._audit = AuditRecord(settings.audit) if settings.audit else None
        self._audit_thread = ThreadPoolExecutor(1)

    async def start(self) -> None:
        """Wait for the members without a time limit: their machines may have to start first."""
        await self._take(await asyncio.to_thread(Bundle.open, self.settings.bundle))

    async def follow(self) -> None:
        """Switch to a new bundle at the path, once every member has loaded it."""
        complaint = settled = None
        while True:
            await asyncio.sleep(self.settings.follow_seconds)
            try:
                stamp = await asyncio.to_thread(manifest_stamp, self.settings.bundle)
                if stamp == settled:
                    continue
                found = await asyncio.to_thread(Bundle.open, self.settings.bundle)
                if _release_of(found) != self.in_use.release:
                    async with asyncio.timeout(LOAD_SECONDS):
                        await self._take(found)
                    self.monitor.swapped("taken")
                    _log.warning(f"Model {found.id} has taken over.")
                complaint, settled = None, stamp
            except (InputError, OSError) as error:
                if complaint != str(error):
                    complaint = str(error)
                    self.monitor.swapped("refused")
                    _log.error(f"Model {self.in_use.release.model} stays in use: {error}")

    async def _take(self, bundle: Bundle) -> None:
        await asyncio.to_thread(bundle.verify)
        usable = await self._load(_release_of(bundle), None)
        if len(usable) > 1:  # the members' machines differ
            usable = {FULL_PRECISION}
            await self._load(_release_of(bundle), FULL_PRECISION)
        self._use(await asyncio.to_thread(_InUse.of, bundle, usable.pop()))

    def _use(self, in_use: _InUse) -> None:
        self.in_use = in_use
        self.monitor.watch(in_use.model.model, in_use.reference)

    async def _load(self, release: Release, precision: Precision | None) -> set[Precision]:
        replies = await asyncio.gather(*(host("ready", release, precision) for host in self.hosts))
        if unable := _first_unable(replies):
            raise InputError(unable.reason)
        return set(replies)

    async def check_ready(self) -> str:
        """Return the model's id if the decoder and every member answer for it."""

        async def ask(in_use: _InUse) -> Sequence[Any]:
            calls = [host("ready", in_use.release, in_use.precision) for host in self.hosts]
            return await asyncio.gather(self.decoder("ready"), *calls)

        return (await self._of_all(self.in_use, ask))[0].release.model

    async def answer(
        self, data: bytes, stated: Tags, explained: Sequence[str], with_picture: bool
    ) -> Answer:
        outcome = await self._read(data, stated, explained, with_picture)
        if outcome.answer is None:
            error = str(outcome.error)
            raise RefusalError(_IMAGE_STATUS.get(error, 422), error, str(outcome.reason))
        return outcome.answer

    async def read_for_pacs(self, data: bytes | Path) -> Outcome | Unable:
        """Read an image of a study. `Unable` means that it is worth trying again."""
        try:
            async with asyncio.timeout(self.settings.timeout_seconds):
                return await self._read(data, Tags(), [ALL_FINDINGS], with_picture=True)
        except TimeoutError:
            return Unable("The answer took too long.")
        except RefusalError as refusal:
            return Unable(refusal.detail)

    async def _read(
        self, data: bytes | Path, stated: Tags, explained: Sequence[str], with_picture: bool
    ) -> Outcome:
        in_use = self.in_use
        manifest, members = in_use.bundle.manifest, in_use.bundle.members
        explain = _outputs_named(explained, manifest.outputs)
        wanted = Decoding(
            in_use.bundle.sizes, manifest.pca_components, with_picture, bool(self._audit)
        )
        with self.monitor.timing("decode"):
            decoded = await self.decoder("decode", data, wanted)
        if isinstance(decoded, Unable):
            raise _unavailable(decoded)
        if isinstance(decoded, Undecoded):
            await self._record(in_use, decoded.identity, decoded.kind)
            return Outcome(in_use.model, error=decoded.kind, reason=decoded.reason)

        async def ask(in_use: _InUse) -> Sequence[Reading | Unable]:
            largest_first = list(enumerate(members))[::-1]
            calls = (self._ask(in_use, *it, decoded, stated, explain) for it in largest_first)
            return (await asyncio.gather(*calls))[::-1]

        in_use, replies = await self._of_all(in_use, ask)
        with self.monitor.timing("combine"):
            readings = {it.id: reply for it, reply in zip(members, replies, strict=True)}
            fit = manifest.fits[in_use.precision]
            answer = answer_of(in_use.model, fit, readings, decoded.shape, explain, decoded.picture)
        await self._record(in_use, decoded.identity, answer)
        self.monitor.answered(answer)
        return Outcome(in_use.model, answer)

    async def _ask(
        self,
        in_use: _InUse,
        position: int,
        member: Member,
        decoded: Decoded,
        stated: Tags,
        explain: tuple[int, ...],
    ) -> Reading | Unable:
        inputs = decoded.squares[member.size], with_stated(decoded.tags, stated)
        question = Question(in_use.release, in_use.precision, member.id, *inputs, explain)
        with self.monitor.timing(f"member-{member.id}"):
            return await self.hosts[position % len(self.hosts)]("read", question)

    async def _record(self, in_use: _InUse, identity: Identity | None, what: Answer | str) -> None:
        """Where an audit record is kept, no answer leaves without its row."""
        if self._audit is None or identity is None:
            return
        row = in_use.model, in_use.reference, identity, what
        try:
            await asyncio.wrap_future(self._audit_thread.submit(self._audit.add, *row))
        except sqlite3.Error as error:
            detail = f"The audit record cannot be written ({error}); check its disk."
            raise RefusalError(503, "audit_failed", detail) from None

    async def _of_all(
        self, in_use: _InUse, ask: Callable[[_InUse], Awaitable[Sequence[Any]]]
    ) -> tuple[_InUse, Sequence[Any]]:
        """Return a reply from every deployment, all in one precision, or raise a 503."""
        replies = await ask(in_use)
        if (unable := _first_unable(replies)) is None:
            return in_use, replies
        if not unable.needs_full_precision:
            raise _unavailable(unable)
        # A replica has started on another kind of machine.
        full = await asyncio.to_thread(_InUse.of, in_use.bundle, FULL_PRECISION)
        if self.in_use is in_use:
            self._use(full)
        return await self._of_all(full, ask)


def _release_of(bundle: Bundle) -> Release:
    return Release(bundle.address, bundle.id)


def _first_unable(replies: Sequence[Any]) -> Unable | None:
    return next((it for it in replies if isinstance(it, Unable)), None)


def _unavailable(unable: Unable) -> RefusalError:
    _log.warning(unable.reason)
    return RefusalError(503, "unavailable", "A part of the ensemble is away; try again shortly.")


def _outputs_named(names: Sequence[str], outputs: list[str]) -> tuple[int, ...]:
    if not set(names) <= {ALL_FINDINGS, *outputs}:
        known = ", ".join(outputs)
        raise RefusalError(422, "invalid_field", f"heat_map is '{ALL_FINDINGS}' or one of {known}.")
    return tuple(n for n, name in enumerate(outputs) if name in names or ALL_FINDINGS in names)
