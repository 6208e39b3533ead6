class Error(Exception):
    """The base of every failure that Strop raises."""


class ModelError(Error):
    """A source model or a compiled file cannot be read."""


class UnsupportedError(Error):
    """A valid model uses something that Strop lacks."""


class InputError(Error):
    """A name, type, shape or option is wrong."""


class DeviceError(Error):
    """A device or target is absent, or cannot run the model."""


class ResourceError(Error):
    """The operating system refused a file, memory or a thread."""


class InternalError(Error):
    """A bug in Strop."""


# Tracebacks and pickles then use the public names.
for _error in (Error, *Error.__subclasses__()):
    _error.__module__ = "strop"
