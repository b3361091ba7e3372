"""The labelling queue as Label Studio's tasks, and their results back as labels."""

import base64
import json
import re
from collections import Counter
from xml.etree import ElementTree

from sufficio.audit.multi_label import NO_LABEL
from sufficio.bundle.classes import Classes
from sufficio.errors import InvalidInputError
from sufficio.log.database import LogDatabase
from sufficio.log.label_files import LabelFile, import_labels
from sufficio.log.label_import import Imported
from sufficio.log.label_queue import draw_queue
from sufficio.log.labels import Chosen
from sufficio.log.picture_files import for_a_browser
from sufficio.log.queries import AuditQuery, read_image
from sufficio.text_decoding import decode_text

# What `Classes.parse` takes for the punctuation of a list.
_UNSAFE_IN_A_LIST = re.compile(r"""[;|]|^['"[\]]|['"[\]]$""")


def export_tasks(database: LogDatabase, window: AuditQuery, size: int) -> bytes:
    """The first tasks of the queue, as JSON to import. Each holds its picture, and nothing of the prediction."""
    tasks = []
    for audit in draw_queue(database, window, size):
        # A server may have deleted it since the draw.
        if picture := read_image(database, audit.image_hash):
            media_type, content = for_a_browser(picture)
            image = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
            # Label Studio hands a task's data back with its results.
            data = {"request_id": audit.request_id, "model": audit.model, "source": audit.source}
            tasks.append({"data": {"image": image, **data, "chosen": Chosen.RANDOM}})
    if not tasks:
        raise InvalidInputError(
            f"the source {window.source!r} has no picture left to label in this window; "
            "change the window, or start the server with --log-images sample"
        )
    return json.dumps(tasks, indent=1).encode()


def labelling_config(classes: Classes) -> str:
    """The XML for a project's labelling interface."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    kind = "multiple" if classes.multi_label else "single"
    choices = ElementTree.SubElement(view, "Choices", name="label", toName="image", choice=kind, required="true")
    shown = [_shown(label) for label in classes.labels]
    repeats = Counter(shown)
    for index, (label, text) in enumerate(zip(classes.labels, shown, strict=True)):
        if text == label and repeats[text] == 1 and not (classes.multi_label and _UNSAFE_IN_A_LIST.search(label)):
            ElementTree.SubElement(choices, "Choice", value=label)
        else:
            # The results hold the alias, and an index always reads back.
            ElementTree.SubElement(choices, "Choice", value=f"{text} ({index})", alias=str(index))
    if classes.multi_label and NO_LABEL not in shown:
        ElementTree.SubElement(choices, "Choice", value=NO_LABEL)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def import_results(database: LogDatabase, content: bytes) -> Imported:
    """Stores the labels in an export: JSON, JSON-MIN or CSV. Those of the queue's tasks count as random."""
    name = "the file"
    return import_labels(database, LabelFile(decode_text(content, name), name))


def _shown(label: str) -> str:
    """Without what XML cannot hold, or the `$` that Label Studio would take for a field of the task."""
    printable = "".join(each if each.isprintable() else " " for each in label)
    return printable.replace("$", "\N{FULLWIDTH DOLLAR SIGN}").strip() or "?"
