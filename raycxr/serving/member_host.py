"""The deployment that runs one member, of whichever bundle a call names."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import torch

from raycxr.errors import InputError
from raycxr.inference.bundle import Bundle
from raycxr.inference.choices import precision_asked
from raycxr.inference.combining import Reading
from raycxr.inference.member import LoadedMember
from raycxr.inference.precision import usable_precision
from raycxr.models.demographics import DEMOGRAPHIC_FIELDS
from raycxr.runtimes.precision import FULL_PRECISION, Precision
from raycxr.serving.messages import Question, Release, Unable
from raycxr.serving.settings import ServiceSettings
from raycxr.serving.sizing import MemberSize

RELEASES_KEPT = 2  # the old one finishes its requests while the new one takes over
Task = tuple[LoadedMember, Question]


@dataclass
class _Loaded:
    bundle: Bundle
    usable: Precision
    members: dict[tuple[str, Precision], LoadedMember]
    last_used: float = field(default_factory=time.monotonic)


class MemberHost:
    def __init__(
        self, settings: ServiceSettings, position: int, hosts: int, size: MemberSize
    ) -> None:
        """Be number `position` of `hosts` deployments, which share out a bundle's members."""
        self.settings, self.position, self.hosts = settings, position, hosts
        self._releases: dict[Release, _Loaded] = {}
        # Loading has its own thread, so that a swap holds up no answer.
        self._loader, self._worker = (
            ThreadPoolExecutor(1, initializer=_claim_cores, initargs=(size,)) for _ in range(2)
        )
        # A damaged replacement at the path must not keep a restarted member from the old bundle.
        with suppress(InputError):
            bundle = Bundle.open(settings.bundle)
            self._loader.submit(self._load, Release(bundle.address, bundle.id), None).result()

    async def ready(self, release: Release, precision: Precision | None) -> Precision | Unable:
        """Load a release, and return the precision that it would best run in here."""
        loaded = await self._loaded(release, precision)
        return loaded if isinstance(loaded, Unable) else loaded.usable

    async def read(
        self, question: Question, in_a_batch: Callable[[Task], Awaitable[Reading | Unable]]
    ) -> Reading | Unable:
        """Load what the question needs before it joins a batch, so that no batch waits for that.

        `in_a_batch` gathers tasks for `read_batch`. Under Ray Serve, `serve.batch` does that.
        """
        loaded = await self._loaded(question.release, question.precision)
        if isinstance(loaded, Unable):
            return loaded
        return await in_a_batch((loaded.members[question.member, question.precision], question))

    async def read_batch(self, tasks: Sequence[Task]) -> list[Reading | Unable]:
        """Return a reply for each task. It never raises, since that would fail them all."""
        return await asyncio.wrap_future(self._worker.submit(_read_in_groups, tasks))

    async def _loaded(self, release: Release, precision: Precision | None) -> _Loaded | Unable:
        loaded = self._releases.get(release)
        if not loaded or not self._has(loaded, precision):
            try:
                loaded = await asyncio.wrap_future(
                    self._loader.submit(self._load, release, precision)
                )
            except InputError as error:
                return Unable(str(error))
        loaded.last_used = time.monotonic()
        if precision not in (None, FULL_PRECISION, loaded.usable):
            return Unable(f"A member's machine differs in {precision}.", needs_full_precision=True)
        return loaded

    def _wanted(self, loaded: _Loaded, precision: Precision | None) -> list[tuple[str, Precision]]:
        used = FULL_PRECISION if precision == FULL_PRECISION else loaded.usable
        return [(it.id, used) for it in loaded.bundle.members[self.position :: self.hosts]]

    def _has(self, loaded: _Loaded, precision: Precision | None) -> bool:
        return all(key in loaded.members for key in self._wanted(loaded, precision))

    def _load(self, release: Release, precision: Precision | None) -> _Loaded:
        loaded = self._releases.get(release)
        if loaded is None:
            bundle = Bundle.open(release.folder)
            if bundle.id != release.model:
                raise InputError(f"{release.folder} no longer holds model {release.model}.")
            # The gateway checks all the files, and each member checks its own as it reads them.
            bundle = bundle.with_own_code(self.settings.trust_code)
            usable = precision_asked(bundle, self.settings.precision) or usable_precision(bundle)
            loaded = _Loaded(bundle, usable, {})
        for member_id, used in set(self._wanted(loaded, precision)) - set(loaded.members):
            member = LoadedMember(loaded.bundle, member_id, used)
            size = member.size
            blank = np.zeros((1, size, size), np.uint8), np.zeros((1, DEMOGRAPHIC_FIELDS), "f4")
            member(*blank, explain=[0])  # the first call is slow
            loaded.members[member_id, used] = member
        others = [it for it in self._releases.items() if it[0] != release]
        others.sort(key=lambda it: it[1].last_used)
        self._releases = dict([*others, (release, loaded)][-RELEASES_KEPT:])
        return loaded


def _claim_cores(size: MemberSize) -> None:
    torch.set_num_threads(size.threads)
    os.nice(size.niceness)  # of this thread, and of those that the runtimes start from it


def _read_in_groups(tasks: Sequence[Task]) -> list[Reading | Unable]:
    """One pass of a network serves the tasks that ask the same member for the same heat maps."""
    groups = defaultdict(list)
    for number, (member, question) in enumerate(tasks):
        groups[member, question.explain].append(number)
    replies: dict[int, Reading | Unable] = {}
    for (member, _), numbers in groups.items():
        replies.update(zip(numbers, _read(member, [tasks[it][1] for it in numbers]), strict=True))
    return [replies[number] for number in range(len(tasks))]


def _read(member: LoadedMember, questions: Sequence[Question]) -> list[Reading | Unable]:
    try:
        reading = member(
            np.stack([it.pixels for it in questions]),
            np.stack([it.demographics for it in questions]),
            questions[0].explain,
        )
    except Exception as error:  # each runtime has its own, such as a GPU out of memory
        if len(questions) == 1:
            return [Unable(f"A member failed with {type(error).__name__}.")]
        return [_read(member, [it])[0] for it in questions]  # so only the bad one fails
    return [reading.of_image(number) for number in range(len(questions))]
