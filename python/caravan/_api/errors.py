"""What the program's exit codes and its standard error become."""


class CaravanError(Exception):
    """Carries the program's message."""


class InputError(CaravanError, ValueError):
    """An argument or a file is at fault: exit code 2."""


class RunError(CaravanError, RuntimeError):
    """The program failed or could not be started."""


class CaravanWarning(UserWarning):
    """Something that the program says beside its answer."""


class NothingFitsWarning(CaravanWarning):
    """Exit code 3. The answer is whole, and says what is short; a sweep can go on."""
