"""The exceptions and the warning that kmopt raises."""


class KmoptError(Exception):
    """Base class of every kmopt error."""


class InputError(KmoptError, ValueError):
    """An argument is invalid. The message names it, the cause and a way out."""


class NotCertifiedWarning(UserWarning):
    """A solve ended without a certified optimum."""
