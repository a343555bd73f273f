"""ONNX Runtime's InferenceSession."""

import copy
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnxrun import ModelMetadata
from onnxrun.ort.binding import IOBinding
from onnxrun.ort.constants import CPU_PROVIDER
from onnxrun.ort.devices import CPU_MEMORY, OrtEpDevice, OrtMemoryInfo, warn_of_missing_providers
from onnxrun.ort.environment import ignore
from onnxrun.ort.errors import refusal
from onnxrun.ort.options import RunOptions, SessionOptions
from onnxrun.ort.runner import NodeArg, Runner
from onnxrun.ort.values import OrtValue, OrtValueVector


class InferenceSession:
    """Attributes that start with an underscore are ONNX Runtime's own, which packages read."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        if sess_options and not isinstance(sess_options, SessionOptions):
            raise TypeError(
                f"sess_options is a {type(sess_options).__name__}, not a SessionOptions"
            )
        model = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        options = copy.copy(sess_options) if sess_options else SessionOptions()
        warn_of_missing_providers(providers)
        if options.optimized_model_filepath and (isinstance(model, bytes) or os.path.exists(model)):
            from onnxrun.ort.installed import save_optimized_model

            save_optimized_model(model, options, kwargs.get("disabled_optimizers"))
        self._sess = Runner(model, options)
        self._model_path = model if isinstance(model, str) else None
        self._model_bytes = model if isinstance(model, bytes) else None
        self._sess_options, self._sess_options_initial = options, sess_options
        self._providers = [CPU_PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {CPU_PROVIDER: {}}
        self._enable_fallback = bool(int(kwargs.get("enable_fallback", 1)))
        self._inputs_meta = self._sess.inputs_meta
        self._overridable_initializers = list(
            map(NodeArg, self._sess.session.get_overridable_initializers())
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        return self._sess.run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        types = self._sess.output_types
        names = output_names or [port.name for port in self._sess.session.get_outputs()]
        results = self._sess.run(names, input_dict_ort_values, run_options)
        return [OrtValue._holding(result, types[name]) for name, result in zip(names, results)]

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: OrtValueVector,
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: object,
    ) -> None:
        binding = IOBinding(self)
        for name, value in zip(feed_names, feeds, strict=True):
            binding.bind_ortvalue_input(name, value)
        for index, name in enumerate(fetch_names):
            binding.bind_ortvalue_output(name, fetches[index] if fetches else None)
        binding._run(run_options)
        fetches[:] = binding.get_outputs()

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(results, user_data, error)`; `error` is "" on success."""
        runner, feed = self._sess, dict(input_feed)
        names = list(output_names or ())
        runner.check_feed(feed)

        def work() -> None:
            try:
                results, message = runner.run(names, feed, run_options), ""
            except Exception as error:
                results, message = [], str(error)
            try:
                callback(results, user_data, message)
            except Exception as error:
                sys.excepthook(type(error), error, error.__traceback__)

        runner.find_worker().submit(work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._runner is not self._sess:
            raise ValueError("IOBinding must be used with the session that created it.")
        iobinding._run(run_options)

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._sess.outputs_meta

    _outputs_meta = property(get_outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._sess.session.get_modelmeta()

    _model_meta = property(get_modelmeta)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: object = None
    ) -> None:
        warn_of_missing_providers(providers)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [CPU_MEMORY] * len(self._inputs_meta)

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [CPU_MEMORY] * len(self._sess.output_types)

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [OrtEpDevice()] * len(self._inputs_meta)

    def end_profiling(self) -> str:
        """Writes the profile, and gives the name of its file; "" if there is none."""
        profiler, self._sess.profiler = self._sess.profiler, None
        return profiler.end() if profiler else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._sess.profiling_start_ns

    def get_tuning_results(self) -> list[Any]:
        return []

    # With one provider, there is nothing to fall back to, to tune or to capture.
    enable_fallback = disable_fallback = set_tuning_results = ignore
    set_ep_dynamic_options = release_captured_graph = ignore
    get_provider_graph_assignment_info = refusal("get_provider_graph_assignment_info")
