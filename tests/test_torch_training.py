"""Tensor batches among several ranks, and under Lightning."""

import pickle
from itertools import product

import numpy as np
import pytest

import caffedb

from ranks import two_ranks
from support import pixels, require_module, write_images

torch = require_module("torch")


@pytest.fixture(autouse=True)
def database(here):
    write_images("db", pixels(7, 1, 6, 6), range(7))


def order(epoch):
    return np.random.RandomState([0, 0, epoch, 0]).permutation(7).tolist()


def share(epoch, rank):
    return [*order(epoch), order(epoch)[0]][rank::2]


def labels(batches):
    return [label for _, some in batches for label in some.tolist()]


def test_set_epoch_and_auto_in_a_single_process():
    batches = caffedb.torch.batches("db", 2, shuffle=True, rank="auto")
    batches.set_epoch(3)
    assert labels(batches) == order(3)
    batches.sampler.set_epoch(4)
    assert labels(pickle.loads(pickle.dumps(batches))) == order(4)


@pytest.mark.parametrize("options", [{"rank": "0"}, {"rank": "auto", "world_size": 2}])
def test_a_rank_that_makes_no_sense(options):
    with pytest.raises(caffedb.UsageError, match="auto"):
        caffedb.torch.batches("db", 2, **options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is an accelerator")
def test_pin_memory_without_an_accelerator_warns_once():
    batches = caffedb.torch.batches("db", 2, pin_memory=True)
    with pytest.warns(caffedb.DataWarning, match="pin_memory has no effect"):
        assert labels(batches) == list(range(7))
    assert labels(batches) == list(range(7))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_pin_memory():
    batch = next(iter(caffedb.torch.batches("db", 2, pin_memory=True)))
    assert all(tensor.is_pinned() for tensor in batch)


PLAIN_LOOP = """
def make(**options):
    return caffedb.torch.batches("db", 1, shuffle=True, **options)
def labels(batches):
    return [label.item() for _, label in batches]
early, alone, seen = make(rank="auto"), make(rank="auto"), {}
alone.load_state_dict({**alone.state_dict(), "step": 1})
join()
early.set_epoch(2)
seen["padded"] = []
for _, label in early:
    seen["padded"].append(label.item())
    torch.distributed.all_reduce(label)
seen["uneven"] = labels(make(rank="auto", even=None))
seen["whole"] = labels(make(rank=0))
try:
    iter(alone)
except caffedb.DataError as error:
    seen["error"] = str(error)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
report({**seen, "state": early.state_dict()})
"""


def test_two_ranks_find_their_shares():
    for rank, seen in enumerate(two_ranks(PLAIN_LOOP)):
        assert seen["padded"] == share(2, rank)
        assert seen["uneven"] == order(0)[rank::2]
        assert seen["whole"] == order(0)
        assert "different world_size (1, not 2)" in seen["error"]
        assert [seen["state"][name] for name in ("rank", "world_size", "step")] == [rank, 2, 4]


FIT = """
import lightning, torch, caffedb.torch
from lightning.pytorch.callbacks import ModelCheckpoint

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []
    def training_step(self, batch, index):
        self.seen += zip(batch[1].tolist(), batch[0].flatten(1).tolist())
        return self.weight.sum()
    def validation_step(self, batch, index):
        if not (index or self.trainer.sanity_checking):
            self.validated.append(self.current_epoch)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

def make(size=1, **options):
    crop = caffedb.Transform(train=True, crop_size=2)
    return caffedb.torch.batches("db", size, shuffle=True, rank="auto", transform=crop, **options)

def fit(batches, *, validates=False, resume=None, saving=None, validated=None, **options):
    model, saves = Model(), saving is not None
    model.validated = [] if validated is None else validated
    saver = ModelCheckpoint("saved", "{step}", save_top_k=-1, **saving) if saves else None
    trainer = lightning.Trainer(
        max_epochs=3, accelerator="cpu", logger=False, enable_progress_bar=False,
        enable_model_summary=False, enable_checkpointing=saves, callbacks=saver, **options)
    validation = caffedb.torch.batches("db", 4, rank="auto") if validates else None
    trainer.fit(model, batches, validation, ckpt_path=resume and f"saved/step={resume}.ckpt")
    return model.seen
"""


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize(
    ("saving", "steps"), [({}, [7, 14]), ({"every_n_train_steps": 1}, [3, 7, 8, 13])]
)
def test_lightning_gets_new_epochs_and_resumes_exactly(validates, saving, steps):
    require_module("lightning")
    program = {}
    exec(FIT, program)
    fit, make = program["fit"], program["make"]
    seen = fit(make(), validates=validates, saving=saving)
    assert [label for label, _ in seen] == order(0) + order(1) + order(2)
    assert sorted(seen[:7]) != sorted(seen[7:14])
    for step in steps:
        assert fit(make(), validates=validates, resume=step) == seen[step:]


TWO_FITS = """
batches, options = make(), {"devices": 2, "strategy": "ddp", "validates": True}
join()
whole = fit(batches, saving={"every_n_train_steps": 2}, **options)
report([whole, fit(make(), resume=4, **options), fit(make(), resume=6, **options)])
torch.distributed.barrier()
"""


def test_two_lightning_ranks_resume_from_the_checkpoint_of_the_first():
    require_module("lightning")
    for rank, (whole, from_end, from_middle) in enumerate(two_ranks(FIT + TWO_FITS)):
        assert [label for label, _ in whole] == share(0, rank) + share(1, rank) + share(2, rank)
        assert from_end == whole[4:]
        assert from_middle == whole[6:]


@pytest.fixture
def fitting():
    require_module("lightning")
    program = {}
    exec(FIT, program)
    return program["fit"], program["make"]


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(
    ("saving", "steps"), [({}, [4]), ({"every_n_train_steps": 1}, [1, 3, 4, 6])]
)
def test_one_lightning_rank_goes_on_from_the_checkpoint_of_two(fitting, saving, steps):
    fit, make = fitting
    ranks = two_ranks(f"""{FIT}
join()
report(fit(make(elastic=True), saving={saving}, devices=2, strategy="ddp", validates=True))
torch.distributed.barrier()
""")
    # Each epoch has eight slots, of which the last is padding.
    in_turn = [tuple(item) for pair in zip(*ranks, strict=True) for item in pair]
    for step, size in product(steps, (1, 2, 5)):
        expected = [item for slot, item in enumerate(in_turn) if slot >= 2 * step and slot % 8 < 7]
        assert fit(make(size, elastic=True), resume=step, validates=True) == expected


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(("old", "new"), [(1, 3), (3, 1)])
def test_lightning_sees_every_record_and_validates_with_another_batch_size(fitting, old, new):
    fit, make = fitting
    seen, steps = fit(make(old), saving={"every_n_train_steps": 1}), -(-7 // old)
    for step in range(1, steps + 2):
        validated, (epochs, within) = [], divmod(step, steps)
        resumed = fit(make(new, elastic=True), resume=step, validates=True, validated=validated)
        assert resumed == seen[7 * epochs + old * within :]
        assert validated == list(range(epochs, 3))


@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightning_keeps_its_count_where_something_else_ends_the_epoch(fitting):
    fit, make = fitting
    seen = fit(make(), saving={"every_n_train_steps": 1})
    resumed = fit(make(2, elastic=True), resume=1, limit_train_batches=3)
    assert resumed == seen[1:5] + seen[7:13] + seen[14:20]


@pytest.mark.filterwarnings("ignore:::lightning")
def test_a_resumed_epoch_that_lightning_will_not_finish_gets_a_warning(fitting):
    fit, make = fitting
    fit(make(drop_last=True), saving={"every_n_train_steps": 1})
    with pytest.warns(caffedb.DataWarning, match="too short for a batch"):
        assert len(fit(make(3, drop_last=True, elastic=True), resume=5)) == 2 * 6
