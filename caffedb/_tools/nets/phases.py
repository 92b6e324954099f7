"""The test nets against the training net."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

from caffedb._format.net import Net
from caffedb._tools.nets.data import Opened
from caffedb._tools.nets.flow import Flow
from caffedb._tools.nets.losses import is_used_as_label
from caffedb._tools.nets.weights import check_phases
from caffedb._tools.nets.wiring import loose_end
from caffedb._util.findings import Finding
from caffedb._util.wording import counted, quoted


@dataclass(frozen=True, eq=False)
class Run:
    """A net in one state, with its data."""

    net: Net
    opened: Opened
    flow: Flow


def check_runs(runs: list[Run]) -> Iterator[Finding]:
    runs = [run for run in runs if run.opened]
    trainings, tests = _by_phase(runs)
    for test in tests:
        yield from _check_coverage(test)
    # Beside a real test, one on the training set itself is meant to give the training score.
    trained_on = {data for run in trainings for data in run.opened.values()}
    real_tests = [run for run in tests if next(iter(run.opened.values())) not in trained_on]
    for training, test in product(trainings, real_tests or tests):
        yield from _check_sets(training, test)
    sound = [run for run in runs if not loose_end(run.net)]
    yield from _check_locks(sound)
    trainings, tests = _by_phase(sound)
    for test in tests:
        found = [check_phases(own.opened, own.flow, test.opened, test.flow) for own in trainings]
        if all(found):  # Without a solver, it may be the test of any one of them.
            yield from sorted(filter(None, found), key=lambda own: own.is_error)[:1]


def _by_phase(runs: list[Run]) -> tuple[list[Run], list[Run]]:
    trainings = [run for run in runs if run.net.phase == "TRAIN"]
    return trainings, [run for run in runs if run not in trainings]


def _check_coverage(test: Run) -> Iterator[Finding]:
    layer, data = next(iter(test.opened.items()))
    test_iter, batch_size = test.net.test_iter, layer.message.data_param.batch_size
    count = len(data.records)
    if test_iter is None or not batch_size or (seen := test_iter * batch_size) == count:
        return
    size = next(size for size in range(min(batch_size, count), 0, -1) if count % size == 0)
    effect = f"misses {count - seen:,}" if seen < count else f"repeats {seen - count:,}"
    text = (
        f"test_iter {test_iter} times batch_size {batch_size} {effect} of the "
        f"{counted(count, 'test record')}; test_iter {count // size} with batch_size {size} "
        "covers each once"
    )
    yield Finding(text, is_error=False).at(layer.place, test.net.phase)


def _check_sets(training: Run, test: Run) -> Iterator[Finding]:
    taught = list(training.opened)
    for number, (layer, data) in enumerate(test.opened.items()):
        alike = [own for own in taught if own.message.top[:1] == layer.message.top[:1]]
        for other in (alike or taught[number:])[:1]:
            # Without a solver, nothing says that a layer for both phases is ever used in a test.
            if other.message == layer.message and test.net.is_guessed:
                continue
            are_inputs = (data.is_spatial or number == 0) and not is_used_as_label(test.flow, layer)
            for finding in data.differences(training.opened[other], may_share=not are_inputs):
                yield finding.at(layer.place, test.net.phase)


def _check_locks(runs: list[Run]) -> list[Finding]:
    """LevelDB refuses to be opened twice under one name."""
    users = [
        (run.net, layer)
        for run in runs
        for layer, data in run.opened.items()
        if data.backend == "LEVELDB"
    ]
    worst: dict[str, Finding] = {}
    for (first_net, first), (net, layer) in combinations(users, 2):
        source = layer.message.data_param.source
        if source != first.message.data_param.source:
            continue
        is_sure = net is first_net or not net.is_guessed
        if not is_sure and net.phase == first_net.phase:
            continue
        # A layer for both phases may never be tested, and a stage may never be switched on.
        is_sure |= first.message != layer.message and len(runs) == 2
        text = (
            f"layer {quoted(first.message.name)} ({first_net.phase}) also opens {source}, and "
            f"Caffe aborts {'when' if is_sure else 'if'} it opens a LevelDB twice; give one of "
            "them another, which `caffedb copy --backend leveldb` makes"
        )
        if source not in worst or is_sure > worst[source].is_error:
            worst[source] = Finding(text, is_error=is_sure).at(layer.place, net.phase)
    return list(worst.values())
