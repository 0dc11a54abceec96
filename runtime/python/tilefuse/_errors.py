"""The exceptions that tilefuse raises."""


class Error(Exception):
    """The base of all of tilefuse's exceptions."""

    __module__ = "tilefuse"


class CompileError(Error):
    """The graph is wrong or cannot be read. The message has the file, line and cause."""

    __module__ = "tilefuse"


class ArgumentError(Error, ValueError):
    """A call has a wrong count, shape, type or device. Nothing was written."""

    __module__ = "tilefuse"


class DeviceError(Error, RuntimeError):
    """The device cannot be used, or its driver refused a request."""

    __module__ = "tilefuse"
