"""The errors that users can mend."""


class InputError(Exception):
    """A user's mistake. The message is one sentence that names the cause and the mend."""
