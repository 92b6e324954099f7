"""SSD's AnnotatedData layer against its database, its label map and the net's number of classes."""

from collections.abc import Iterator

from caffedb._format.net import DataLayer, Net
from caffedb._labels.class_file import read_label_map
from caffedb._schema import BOXES
from caffedb._schema.classes import UNUSED, Classes
from caffedb._tools.nets.data import Data
from caffedb._util.findings import Finding
from caffedb._util.wording import option, quoted, some_of
from caffedb.errors import DataError, NotFoundError

_COUNTS_CLASSES = ("multibox_loss_param", "detection_output_param", "detection_evaluate_param")


def check_kind(layer: DataLayer, data: Data) -> None:
    """Raises unless the layer is the one that reads such records."""
    has_boxes, name = bool(data.contents.annotated), data.records.name
    if has_boxes and not layer.is_annotated:
        raise DataError(f"{name} is SSD's, which only the AnnotatedData layer of that fork reads")
    if layer.is_annotated and not has_boxes:
        raise DataError(
            f"{name} has no boxes; build it with {option('boxes')}, or read it with a Data layer"
        )


def check_detection(net: Net, layer: DataLayer, data: Data) -> Iterator[Finding]:
    labels, name = data.box_classes, data.records.name
    classes = None
    if file := layer.message.annotated_data_param.label_map_file:
        try:
            classes = read_label_map(layer.find("label_map_file", file))
        except (DataError, NotFoundError) as error:
            yield Finding(str(error))
        else:
            yield from _check_label_map(classes, file, data)
    known = classes.names if classes else data.schema.class_names
    for other in net.layers:
        for settings in (getattr(other, own) for own in _COUNTS_CLASSES if other.HasField(own)):
            count, which = settings.num_classes, f"layer {quoted(other.name)}"
            if outside := [label for label in labels if not 0 <= label < count]:
                yield Finding(
                    f"{name} has boxes of the class {some_of(outside)}, but {which} has a "
                    f"num_classes of {count}; with the background, it needs {labels[-1] + 1}"
                )
            elif known and count != len(known):
                text = f"{which} has a num_classes of {count}, but there are {len(known)} classes"
                yield Finding(f"{text} with the background; give it that", is_error=False)
            if (background := settings.background_label_id) in labels:
                yield Finding(
                    f"{name} has boxes of the class {background}, which {which} takes for the "
                    "background, so SSD aborts; count the classes from 1"
                )


def _check_label_map(classes: Classes, file: str, data: Data) -> Iterator[Finding]:
    name, remedy = data.records.name, "write its own with `build images --labelmap-out`"
    named = {label for label, own in enumerate(classes.names) if own != UNUSED}
    used = data.box_classes
    if missing := [label for label in used if label not in named]:
        yield Finding(
            f"{name} has boxes of the class {some_of(missing)}, which {file} lacks; {remedy}"
        )
    for label, own in enumerate(data.schema.class_names or ()):
        if BOXES.is_a_name(label, own) and label in named and label not in classes.labels_of(own):
            yield Finding(
                f"the label {label} is {quoted(own)} in {name}, but {quoted(classes.names[label])} "
                f"in {file}; {remedy}"
            )
            return
