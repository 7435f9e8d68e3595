"""What is wrong with a user's data, and what the user should know of it."""


class InputError(Exception):
    """Names the file, the value and the rule. It ends the program with exit code 2."""


class Notes:
    """Warnings, each given once, with how often it applies and where it first does."""

    def __init__(self) -> None:
        self.found: dict[str, tuple[int, str]] = {}

    def add(self, text: str, where: str) -> None:
        count, first = self.found.get(text, (0, where))
        self.found[text] = count + 1, first

    def lines(self) -> list[str]:
        return [f"{text}: {count:,}, from {first}" for text, (count, first) in self.found.items()]
