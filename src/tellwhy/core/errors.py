"""The one exception that stands for a user's mistake."""


class TellwhyError(ValueError):
    """Names the cause and the fix. The command line prints it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise TellwhyError(message)


def first_line(error: BaseException) -> str:
    """A library's own reason, short enough to quote."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def one_line(error: BaseException) -> str:
    """The whole reason, for libraries whose later lines hold the remedy."""
    return " ".join(str(error).split())[:800]
