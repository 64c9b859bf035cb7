"""Training the ensemble's members, side by side where the cluster has room."""

from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from threading import Event

from raycxr.cluster.resources import Placement
from raycxr.cluster.waiting import explaining_waits
from raycxr.errors import InputError
from raycxr.evaluation.text import decimal
from raycxr.progress import duration, say
from raycxr.recipes.recipe import Recipe
from raycxr.runs.initial_weights import starts_at_its_size
from raycxr.runs.members import PlannedMember, plan_members
from raycxr.runs.training_data import TrainingData
from raycxr.runs.workspace import TrainingRun
from raycxr.search.record import Trial, ranked
from raycxr.training.distributed import train_distributed
from raycxr.training.job import TrainingJob
from raycxr.training.loop import DivergedError

STOPPING_SECONDS = 10
QUIET_EPOCH_SECONDS = 1.0  # quicker epochs get no line of their own


def train_members(data: TrainingData, best: Recipe, run: TrainingRun) -> list[PlannedMember]:
    """Train the members that are not finished, and return all of them."""
    trials = run.folder.search.trials()
    members = plan_members(best, run.recipe, trials, run.folder)
    _adopt_trials(members, trials, run)
    for member in members:
        member.folder.discard_if_damaged()
    if unfinished := [member for member in members if not member.folder.is_finished()]:
        chains = _chains(unfinished)
        placement = data.place(
            [it.recipe for it in unfinished], len(chains), best.resources.workers
        )
        jobs = {
            it.id: data.prepare(it.recipe, it.size).job(it.recipe, it.size) for it in unfinished
        }
        say(f"Training members, {placement}")
        try:
            with explaining_waits(placement):
                _train_all(chains, jobs, placement)
        except DivergedError as error:
            if not run.folder.has_results():
                raise
            raise InputError(
                f"{str(error).removesuffix('.')}, in a new --out, since this run has results of "
                "the present settings."
            ) from None
    run.folder.remove_checkpoints()
    run.folder.search.remove_weights()
    return members


def _adopt_trials(members: list[PlannedMember], trials: list[Trial], run: TrainingRun) -> None:
    """A trial that ran to its end has trained a member of the smallest size already."""
    untrained = {str(it.folder.root): it for it in members if not it.folder.is_finished()}
    for trial in ranked(trials):
        if (
            trial.state != "complete"
            or not (weights := run.folder.search.weights(trial.settings)).exists()
        ):
            continue
        folder = run.folder.member(run.recipe.sizes[0], run.recipe.with_values(trial.settings))
        if member := untrained.pop(str(folder.root), None):
            folder.history_file.write_json([epoch.model_dump() for epoch in trial.history])
            folder.weights.write_bytes(weights.read_bytes())
            say(f"{member} is trained: it is the network of trial {trial.number}")


def _chains(members: list[PlannedMember]) -> list[list[PlannedMember]]:
    """Group the members that grow from one another. The largest takes longest, so it is first."""
    chains: list[list[PlannedMember]] = []
    for member in members:
        if chains and member.grows_from is chains[-1][-1]:
            chains[-1].append(member)
        else:
            chains.append([member])
    return sorted(chains, key=lambda chain: -chain[-1].size)


def _train_all(
    chains: list[list[PlannedMember]], jobs: dict[str, TrainingJob], placement: Placement
) -> None:
    threads, stop = ThreadPoolExecutor(placement.at_once), Event()
    trainings = []

    def train_in_turn(chain: list[PlannedMember]) -> None:
        for member in chain:
            if not stop.is_set():
                _train(member, jobs[member.id], placement, stop)

    try:
        trainings += [threads.submit(train_in_turn, chain) for chain in chains]
        for training in as_completed(trainings):
            training.result()
    finally:
        stop.set()
        threads.shutdown(wait=False, cancel_futures=True)
        # A thread that called Ray after its shutdown would start it again.
        wait([it for it in trainings if it.running()], STOPPING_SECONDS)


def _train(member: PlannedMember, job: TrainingJob, placement: Placement, stop: Event) -> None:
    if smaller := member.grows_from:
        has_own_start = starts_at_its_size(member.recipe, member.size)
        job = job.grown_from(None if has_own_start else smaller.folder.weights.read_bytes)
    for epoch in train_distributed(job, placement, member.folder, stop=stop):
        if epoch.seconds > QUIET_EPOCH_SECONDS:
            say(
                f"{member}, epoch {epoch.epoch} ({epoch.phase}): "
                f"loss {epoch.train_loss:.3f}, validation AUC {decimal(epoch.validation_auc)}, "
                f"{duration(epoch.seconds)}"
            )
    if stop.is_set():
        return
    history = member.folder.history()
    for warning in dict.fromkeys(epoch.warning for epoch in history if epoch.warning):
        say(f"Warning for {member}: {warning}")
    best = [epoch for epoch in history if epoch.is_best][-1]
    say(
        f"{member} is trained: the best epoch is {best.epoch} of {len(history)}, "
        f"with a validation AUC of {decimal(best.validation_auc)}"
    )
