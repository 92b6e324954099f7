"""Whether a net and its data agree. Where they do not, Caffe aborts or trains on nonsense."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from caffedb._format.net import Net, no_data_layer, read_nets
from caffedb._tools.nets.data import Data, Opened, open_data
from caffedb._tools.nets.detection import check_detection, check_kind
from caffedb._tools.nets.flow import follow
from caffedb._tools.nets.layer import check_layer
from caffedb._tools.nets.losses import check_losses
from caffedb._tools.nets.pairs import check_pairs
from caffedb._tools.nets.phases import Run, check_runs
from caffedb._tools.nets.weights import check_each_record
from caffedb._tools.nets.wiring import check_form, check_other_inputs, check_wiring, other_inputs
from caffedb._util.findings import Finding
from caffedb.errors import DataError, NotFoundError

_Opener = Callable[[Path], tuple[Data | None, list[Finding]]]


def check_nets(path: Path, verify: Callable[[Path], list[Finding]]) -> tuple[int, list[Finding]]:
    """The count of all its records, and the findings. `verify` gives those of a database."""
    nets, open_once = read_nets(path), cache(lambda source: open_data(source, verify(source)))
    findings = [Finding(net.level_warning, is_error=False) for net in nets if net.level_warning]
    if not findings and not any(net.data_layers or other_inputs(net) for net in nets):
        raise no_data_layer(path, nets)
    findings += check_wiring(nets)
    runs = []
    for net in nets:
        run, own = _check_net(net, open_once)
        runs.append(run)
        findings += own
    findings += check_runs(runs)
    return sum(
        len(data.records) for data in {d for run in runs for d in run.opened.values()}
    ), findings


def _check_net(net: Net, open_once: _Opener) -> tuple[Run, list[Finding]]:
    findings = [*check_form(net), *check_other_inputs(net)]
    opened: Opened = {}
    for layer in net.data_layers:
        try:
            data, own = open_once(layer.find("source", layer.message.data_param.source))
            if data is not None:
                check_kind(layer, data)
        except (DataError, NotFoundError) as error:
            data, own = None, [Finding(str(error))]
        own = [*own, *check_layer(net, layer, data)]
        if data is not None:
            opened[layer] = data
            own += check_detection(net, layer, data) if layer.is_annotated else ()
        findings += [finding.at(layer.place, net.phase) for finding in own]
    flow = follow(net, opened)
    of_pairs = list(check_pairs(net, opened, flow))
    in_step = not any(finding.is_error for finding in of_pairs)
    findings += [*of_pairs, *check_losses(net, opened, flow, in_step=in_step)]
    return Run(net, opened, flow), [*findings, *check_each_record(net, opened)]
