"""One exception for each status of the library."""


class Error(Exception):
    """The base of all that onnxrun raises."""


class InvalidArgument(Error, ValueError):
    """An option or a name is wrong."""


class InvalidModel(Error, ValueError):
    """The file is damaged, or breaks a rule of ONNX."""


class InvalidInput(Error, ValueError):
    """A type, shape or value does not fit the model or an operator."""


class Unsupported(Error, NotImplementedError):
    """Valid ONNX that this build cannot run."""


class LimitExceeded(Error):
    """The model or an input is past one of the documented limits."""


class OutOfMemory(Error, MemoryError):
    """The machine's memory, or `memory_limit`, is used up."""


class SystemFailure(Error, OSError):
    """A file or a thread could not be had."""


class Cancelled(Error):
    """Another thread ended the run."""


# Indexed by onnxrun_status.
BY_STATUS = (
    Error,
    InvalidArgument,
    InvalidModel,
    InvalidInput,
    Unsupported,
    LimitExceeded,
    OutOfMemory,
    SystemFailure,
    Cancelled,
)
