"""The order in which notes get a prompt's room: those that match, best first, then the rest by attention."""

from collections.abc import Iterator

import numpy as np

from workmem_server.core.item import Item
from workmem_server.recall.ranking import Ranked

_PAGE = 64

# A note, whether it matches, and the logarithm of its attention, which does not vanish however old it is.
Candidate = tuple[Item, bool, float]


class NoteOrder:
    def __init__(self, notes: list[Item], matches: Ranked | None, now: int, half_life: int) -> None:
        self._notes = notes
        if not notes:
            return
        self._scores = np.zeros(len(notes))
        if matches is not None:
            self._scores = matches.scores_of(np.array([note.sequence for note in notes], np.int64))
        ages = np.maximum(0, now - np.array([note.accessed_at for note in notes], np.int64))
        # A match is an access. It counts as one in a peek too, which then shows the same prompt.
        ages[self._scores > 0] = 0
        importance = np.maximum(np.array([note.importance for note in notes], np.float64), 1e-300)
        self._attention = (np.log2(importance) - ages / half_life).round(12)
        self._order = np.lexsort((self._attention, self._scores))[::-1]

    def best_match(self) -> list[Candidate]:
        if not self._notes or not self._scores[best := self._order[0]]:
            return []
        return [(self._notes[best], True, float(self._attention[best]))]

    def __iter__(self) -> Iterator[Candidate]:
        for start in range(0, len(self._notes), _PAGE):
            page = self._order[start : start + _PAGE]
            notes = map(self._notes.__getitem__, page.tolist())
            matches = (self._scores[page] > 0).tolist()
            yield from zip(notes, matches, self._attention[page].tolist(), strict=True)
