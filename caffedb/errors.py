"""These are the exceptions that caffedb raises, and its one warning."""


class Error(Exception):
    """This is the base class of every error that data, files or options can cause."""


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
    """The result is right, but something was skipped or rounded, or Caffe will not like it."""
