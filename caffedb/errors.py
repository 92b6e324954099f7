"""What caffedb raises and warns with."""


class Error(Exception):
    """The base of every error that data, files or options can cause."""


class DataError(Error, ValueError):
    """A file, record or array does not hold what it should."""


class UsageError(Error, ValueError):
    """An option has a wrong value or contradicts another."""


class NotFoundError(Error, FileNotFoundError):
    """An input is missing."""


class ExistsError(Error, FileExistsError):
    """An output is already there, or another job is writing it."""


class StorageError(Error, OSError):
    """The system refused to read or write, as when the disk is full. `errno` says why."""


class MissingExtraError(Error, ImportError):
    """The job needs an optional package that is not installed."""


class DataWarning(UserWarning):
    """The job continues, but its result may not be what you meant."""
