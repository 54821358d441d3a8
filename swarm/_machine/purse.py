"""A run's money, in exact decimals."""

from decimal import Decimal

from swarm._machine.commit import ZERO, Spend, Summary


class Purse:
    def __init__(self, summary: Summary) -> None:
        self._books = summary
        # A reservation found at loading belongs to a call that was cut off. It may have been charged in full.
        summary.lost += summary.reserved
        summary.reserved = ZERO

    @property
    def is_empty(self) -> bool:
        books = self._books
        return books.budget is not None and books.spent + books.lost >= books.budget

    def affords(self, worst: Decimal) -> bool:
        """Could a call of this worst case start, once the calls in flight have cost nothing more?"""
        books = self._books
        return books.budget is None or (not self.is_empty and books.spent + books.lost + worst <= books.budget)

    def reserve(self, worst: Decimal) -> bool:
        if not self.affords(self._books.reserved + worst):
            return False
        self._books.reserved += worst
        return True

    def release(self, unused: Decimal, *, cut_off: bool = False) -> None:
        self._books.reserved -= unused
        if cut_off:
            self._books.lost += unused

    def spend(self, spend: Spend) -> None:
        books = self._books
        books.spent += spend.usd
        for line in books.spends:
            if (line.role, line.model) == (spend.role, spend.model):
                line.usd += spend.usd
                line.input_tokens += spend.input_tokens
                line.output_tokens += spend.output_tokens
                line.priced &= spend.priced
                return
        books.spends.append(spend)
