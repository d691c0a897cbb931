"""The errors that a user can mend. The command prints them without a traceback."""


class CoocError(Exception):
    """Something is wrong with the input or the environment; the message says what to do.

    Example:
        >>> try:
        ...     keras_cooc.fit("birds", taps=0)
        ... except keras_cooc.CoocError as error:
        ...     print(error)
        taps must be from 1 to 5; got 0.
    """


class DataError(CoocError, ValueError):
    """A data set, folder or table cannot be used."""


class PhotoError(DataError):
    """One photo cannot be read."""


class ModelError(CoocError):
    """A model or a backbone's weights cannot be had, read or written."""


class SettingsError(CoocError, ValueError):
    """An option is impossible, alone or beside another."""


class DeviceError(CoocError):
    """The work does not fit in a device's memory, or the machines cannot work together."""
