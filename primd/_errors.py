class Error(Exception):
    """A refusal. `status` is HTTP's, or None if no server answered; `field` is where."""

    def __init__(
        self, message: str, status: int | None = None, code: str = "", field: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.field = status, code, field
