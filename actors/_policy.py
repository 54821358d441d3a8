"""Supervision as data."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """How often a failed message is tried again, how soon, and how long one attempt may take (all in seconds)."""

    restarts: int = 2
    backoff: float = 0.2
    max_backoff: float = 30.0
    timeout: float | None = None

    def __post_init__(self) -> None:
        for name in ("restarts", "backoff", "max_backoff"):
            if not getattr(self, name) >= 0:
                raise ValueError(f"{name} must be 0 or more; got {getattr(self, name)!r}")
        if self.timeout is not None and not self.timeout > 0:
            raise ValueError(f"timeout must be above 0, or None for no limit; got {self.timeout!r}")

    def delay(self, failures: int) -> float | None:
        """The pause after that many failures in a row, or None once the restart budget is spent."""
        if failures > self.restarts:
            return None
        return min(self.backoff * 2.0 ** min(failures - 1, 64), self.max_backoff)
