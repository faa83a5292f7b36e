"""Undoes a kernel's writes to a tensor that is too large to copy, if they are few.

The tensor is cut into blocks. A sum of each block shows which ones a run has changed. Two tables
each hold the sum of every n-th block, so a changed block that is alone in its row of either table
can be worked out from the others. The sums wrap around, which makes them exact.
"""

import sys
from collections import Counter
from typing import Any

from .._arrays import span_of

_BLOCK_BYTES = 16 << 10
# The tables' rows. They are prime, so that two blocks never share a row in both.
_ROWS = (2039, 2053)


class TooManyWritesError(Exception):
    """The tensor's former values are lost."""


class Parity:
    def __init__(self, tensor: Any) -> None:
        torch = self._torch = sys.modules["torch"]
        data, self._dtype = tensor.data, tensor.dtype
        memory = data.new_empty(0, dtype=torch.uint8).set_(data.untyped_storage())
        first = data.storage_offset() * data.element_size()
        end = first + span_of(data.shape, data.stride()) * data.element_size()
        memory = memory[first - first % _BLOCK_BYTES : end]
        whole = len(memory) - len(memory) % _BLOCK_BYTES
        self._blocks = memory[:whole].view(torch.int64).view(-1, _BLOCK_BYTES // 8)
        self._tail, self._first_tail = memory[whole:], memory[whole:].clone()
        self._sums = self._blocks.sum(1)
        self._tables = [self._table(rows) for rows in _ROWS]
        # The blocks that runs have written, in order, and what they held at first.
        self._known, self._firsts = self._sums[:0].clone(), self._blocks[:0].clone()

    def scan(self, is_thorough: bool) -> None:
        """Finds the blocks that are newly changed. Only a thorough scan sees one keep its sum."""
        is_new = self._blocks.sum(1) != self._sums
        is_new[self._known] = False
        if (count := int(is_new.count_nonzero())) > sum(_ROWS):
            raise TooManyWritesError
        if count or is_thorough:
            self._recover(is_new.nonzero().flatten().tolist())

    def changes(self) -> tuple[str, Any, Any] | None:
        """Names the changed blocks, and gives their values now and at first."""
        now = self._blocks[self._known]
        is_changed = (now != self._firsts).any(1)
        places = self._known[is_changed].tolist()
        pairs = [(now[is_changed].flatten(), self._firsts[is_changed].flatten())]
        if not self._tail.equal(self._first_tail):
            places.append(len(self._blocks))
            pairs.append((self._tail, self._first_tail))
        if not places:
            return None
        pairs = [it for it in pairs if len(it[0])]
        values, firsts = (
            [it.view(self._dtype) for it in side] for side in zip(*pairs, strict=True)
        )
        return str(places), self._torch.cat(values), self._torch.cat(firsts)

    def restore(self) -> None:
        self._blocks[self._known] = self._firsts
        self._tail.copy_(self._first_tail)

    def _table(self, rows: int) -> Any:
        whole = len(self._blocks) - len(self._blocks) % rows
        table = self._blocks[:whole].view(-1, rows, _BLOCK_BYTES // 8).sum(0)
        table[: len(self._blocks) - whole] += self._blocks[whole:]
        return table

    def _recover(self, left: list[int]) -> None:
        rests = [self._table(len(it)).sub_(it) for it in self._tables]

        def account_for(blocks: Any, changes: Any) -> None:
            for rest in rests:
                rest.index_add_(0, blocks % len(rest), -changes)

        account_for(self._known, self._blocks[self._known] - self._firsts)
        known, firsts = [self._known], [self._firsts]
        while left:
            count = len(left)
            for rest in rests:
                sharers = Counter(block % len(rest) for block in left)
                blocks = self._known.new_tensor([it for it in left if sharers[it % len(rest)] == 1])
                left = [it for it in left if sharers[it % len(rest)] > 1]
                changes = rest[blocks % len(rest)]
                account_for(blocks, changes)
                known.append(blocks)
                firsts.append(self._blocks[blocks] - changes)
            if len(left) == count:
                raise TooManyWritesError
        if any(it.any() for it in rests):
            raise TooManyWritesError
        self._known, order = self._torch.cat(known).sort()
        self._firsts = self._torch.cat(firsts)[order]
