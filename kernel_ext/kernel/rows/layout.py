"""What only a kernel knows of a map: the type of its values, and the index of its rows."""

import io
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import msgspec

from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.reading import Requester
from kernel_ext.kernel.serialize.pickling import Bounded, drop_msgspec_caches
from kernel_ext.redaction import Mask
from kernel_ext.values.errors import AgentError, Failure, explain
from kernel_ext.values.task import Task
from kernel_ext.values.typed import not_of_type

_LARGEST_SHAPE = 2**20
# By ticket, the types that this kernel has asked for. A pickle might give a mere copy of one.
# So none is dropped: the map's outcome may be read at any time, and an entry is only a reference.
shapes: dict[str, Any] = {}


class Layout(NamedTuple):
    """Each part is pickled by itself, so that one can be read where the other cannot."""

    shape: bytes
    labels: bytes  # the index


def packed(shape: Any, index: Any) -> bytes:
    import cloudpickle

    try:
        return msgspec.msgpack.encode(Layout(_pickled_shape(shape), cloudpickle.dumps(index)))
    except Exception as error:
        raise AgentError(f"The rows' index cannot be pickled. {explain(error, 200)}") from None


def _pickled_shape(shape: Any) -> bytes:
    """Empty if it cannot be stored. Another kernel then gets the values as plain JSON."""
    import cloudpickle

    buffer = io.BytesIO()
    with suppress(Exception):  # a class's methods bring along whatever globals they name
        drop_msgspec_caches(shape)
        cloudpickle.dump(shape, Bounded(buffer.write, _LARGEST_SHAPE))
        Mask.of_kernel(vars(sys.modules["__main__"])).refuse(buffer.getvalue(), "The type")
        return buffer.getvalue()
    return b""


def index_of(task: Task, host: Requester) -> Any:
    return _unpickled(_layout(task, host).labels, f"The index of outcome {task.id}")


@contextmanager
def decoding(task: Task, host: Requester) -> Iterator[Callable[[str], tuple[Any, Failure | None]]]:
    """Give a function that makes an answer into its value, or else says what is wrong with it."""
    if task.started.schema is None:
        yield lambda text: (text, None)
        return
    shape = _shape(task, host)
    decoder = msgspec.json.Decoder(shape, strict=False)  # to a schema, 1.0 is an integer

    def decode(text: str) -> tuple[Any, Failure | None]:
        try:
            return decoder.decode(text), None
        except Exception as error:  # a dataclass may run checks of its own
            return None, not_of_type(str(error) or explain(error))

    try:
        yield decode
    finally:
        drop_msgspec_caches(shape)


def _shape(task: Task, host: Requester) -> Any:
    if (ticket := task.started.origin.ticket) in shapes:
        return shapes[ticket]
    pickled = _layout(task, host).shape
    return _unpickled(pickled, f"The type of outcome {task.id}") if pickled else Any


def _layout(task: Task, host: Requester) -> Layout:
    assert task.started.map
    return msgspec.msgpack.decode(host.request(p.Fetch(task.started.map.layout)), type=Layout)


def _unpickled(data: bytes, what: str) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise AgentError(
            f"{what} cannot be rebuilt in this kernel: {error!r}. Run its cell again, which asks "
            "about no row that has an answer.",
            "pickle",
        ) from None
