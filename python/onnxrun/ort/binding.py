"""IOBinding: inputs and outputs that are named once, and may lie in the caller's memory."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxrun.ort import errors
from onnxrun.ort.devices import require_cpu
from onnxrun.ort.environment import ignore
from onnxrun.ort.options import RunOptions
from onnxrun.ort.values import OrtValue, OrtValueVector, view_memory

if TYPE_CHECKING:
    from onnxrun.ort.session import InferenceSession


class IOBinding:
    """Results are copied to their places after the run, so those may overlap its inputs."""

    def __init__(self, session: "InferenceSession") -> None:
        self._runner = session._sess
        self._inputs: dict[str, Any] = {}
        self._places: dict[str, OrtValue | None] = {}  # None leaves the memory to the run
        self._results: dict[str, OrtValue] = {}

    @property
    def _iobinding(self) -> "IOBinding":
        return self

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._runner.input_names:
            raise RuntimeError(f"the model has no input {name!r} to bind")
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, view_memory(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._contents)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, the output is on the CPU whichever device is named, as its node is."""
        if buffer_ptr is None:
            return self.bind_ortvalue_output(name, None)
        if element_type is None or shape is None:
            raise ValueError("a buffer needs its `element_type` and its `shape`")
        require_cpu(device_type)
        place = OrtValue._holding(view_memory(buffer_ptr, element_type, shape))
        return self.bind_ortvalue_output(name, place)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue | None) -> None:
        self._places[name] = ortvalue
        self._results[name] = ortvalue or OrtValue._holding(None)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results.values())

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        contents = [value._contents for value in self._results.values()]
        return [item if item is None else item.copy() for item in contents]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._results.clear()

    synchronize_inputs = synchronize_outputs = ignore

    def _run(self, options: RunOptions | None) -> None:
        if not self._places:
            raise RuntimeError("Error in execution: no output is bound")
        names = list(self._places)
        try:
            results = self._runner.run(names, self._inputs, options)
        except (ValueError, errors.Fail, errors.InvalidArgument) as error:
            raise RuntimeError(f"Error in execution: {error}") from None
        for name, result in zip(names, results):
            if place := self._places[name]:
                _deliver(name, result, place._array())
            else:
                self._results[name] = OrtValue._holding(result, self._runner.output_types[name])


def _deliver(name: str, result: Any, place: np.ndarray[Any, Any]) -> None:
    if not isinstance(result, np.ndarray):
        raise RuntimeError(f"Error in execution: output {name!r} is no tensor, and has a buffer")
    if result.dtype != place.dtype or result.shape != place.shape:
        raise RuntimeError(
            f"Error in execution: output {name!r} is {result.dtype} {result.shape}, "
            f"but is bound to {place.dtype} {place.shape}"
        )
    place[...] = result


SessionIOBinding = IOBinding
