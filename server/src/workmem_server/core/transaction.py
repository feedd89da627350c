"""Applies a transaction: results and a change, or a Failure that leaves the conversation as it was.

The order of the checks is part of the contract: the receipt, the fencing token, the condition, the
operations, the bounds, the quotas.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from workmem_server.core.change import Change, Usage
from workmem_server.core.conversation import RECEIPT_WINDOW, Conversation, Lease, Receipt
from workmem_server.core.edit import Edit
from workmem_server.core.errors import Failure, Reason, check_revision, invalid, over_limit, store_full
from workmem_server.core.eviction import enforce_bounds
from workmem_server.core.policy import Overrides
from workmem_server.core.rules import Rules
from workmem_server.core.times import deadline

_pack = msgspec.msgpack.Encoder().encode


class Operation(Struct, frozen=True, gc=False):
    """One step. It may be run more than once, on different states, so `run` never alters the operation."""

    # A write restarts idle_ttl, is fenced, and leaves a receipt.
    writes: ClassVar[bool] = False
    # Marks its memos in a receipt. Stored, so it never changes.
    code: ClassVar[int] = 0

    def run(self, edit: Edit) -> Any:
        raise NotImplementedError

    def memo(self, result: Any) -> Any:
        """What a receipt keeps of a write's result: numbers only."""
        return result

    def replay(self, memo: Any, edit: Edit, receipt: Receipt) -> Any:
        """The first result again, from the memo, the request and whatever is still there."""
        return memo


class Transaction(Struct, frozen=True, gc=False):
    operations: Sequence[Operation]
    request_id: str = ""
    initial_policy: Overrides | None = None
    fencing_token: int = 0
    if_revision: int | None = None

    @property
    def writes(self) -> bool:
        for operation in self.operations:  # noqa: SIM110 (a generator would cost more than the loop)
            if operation.writes:
                return True
        return False


class Outcome(Struct, gc=False):
    results: list[Any]
    revision: int
    replayed: bool
    # What an edge needs to show the results: attention, and the context's deadline.
    now: int
    half_life: int
    idle_at: int
    response_bytes: int


class Run(Struct, gc=False):
    """A transaction whose operations have changed the conversation. It must be settled or undone."""

    edit: Edit
    transaction: Transaction
    results: list[Any]
    writes: bool
    # The one that it repeats.
    receipt: Receipt | None


def apply(
    conversation: Conversation, transaction: Transaction, now: int, rules: Rules, usage: Usage
) -> tuple[Outcome, Change]:
    """Nothing in the conversation may be due: see `expiry.sweep`."""
    return settle(bound(run(conversation, transaction, now, rules, usage)), usage)


def run(conversation: Conversation, transaction: Transaction, now: int, rules: Rules, usage: Usage) -> Run:
    """The first step of `apply`: the operations. Of `usage`, only marks read anything."""
    edit = Edit(conversation, now, rules, usage, transaction.initial_policy)
    writes = transaction.writes
    receipt = conversation.receipts.get(transaction.request_id) if writes else None
    try:
        if receipt is not None and receipt.time + RECEIPT_WINDOW > edit.now:
            edit.change.replayed = True
            return Run(edit, transaction, _replay(edit, transaction, receipt), writes, receipt)
        return Run(edit, transaction, _operate(edit, transaction, writes), writes, None)
    except BaseException:
        edit.change.undo(conversation)
        raise


def bound(ran: Run) -> Run:
    """The second: eviction and the idle deadline. Of the usage, only promotions read anything."""
    edit = ran.edit
    conversation, header = edit.conversation, edit.header
    if ran.writes and header.exists and ran.receipt is None:
        try:
            enforce_bounds(edit)
        except BaseException:
            edit.change.undo(conversation)
            raise
        if edit.restarts_idle:
            header.idle_at, header.idle = deadline(edit.now, edit.policy.idle_ttl), False
        edit.change.durable = True
        if edit.cleared and conversation.empty and not header.overrides:
            edit.end()
    return ran


def settle(ran: Run, usage: Usage) -> tuple[Outcome, Change]:
    """The last: the receipt and the quotas."""
    edit, transaction = ran.edit, ran.transaction
    conversation, header, limits = edit.conversation, edit.header, edit.rules.limits
    try:
        receipt_bytes = conversation.receipt_footprint
        if ran.receipt is not None:
            revision = ran.receipt.revision
        else:
            changed = ran.writes and header.revision == edit.revision
            revision = edit.revision if changed else conversation.revision
            if ran.writes and transaction.request_id:
                edit.swap_receipt(transaction.request_id, Receipt(edit.now, revision, _memos(ran)))
        change = edit.finish()
        if limits.max_namespace_overhead is not None and change.tally.overhead > 0:
            _check_overhead(edit, usage, limits.max_namespace_overhead)
        if edit.adds:
            _check_quotas(edit, usage, conversation.receipt_footprint - receipt_bytes)
    except BaseException:
        edit.change.undo(conversation)
        raise
    now, half_life, size = edit.now, edit.policy.half_life, edit.response_bytes
    return Outcome(ran.results, revision, change.replayed, now, half_life, header.idle_at, size), change


def check_fence(edit: Edit, token: int) -> Lease:
    lock = edit.header.lock
    if lock is None or lock.token != token or lock.expires_at <= edit.now:
        raise Failure(Reason.LOCK_LOST, "the lock's lease has ended or was revoked", "fencing_token")
    return lock


def _operate(edit: Edit, transaction: Transaction, writes: bool) -> list[Any]:
    if writes and transaction.fencing_token:
        check_fence(edit, transaction.fencing_token)
    if transaction.if_revision is not None:
        check_revision(transaction.if_revision, edit.conversation.revision, "conversation")
    results: list[Any] = []
    try:
        for operation in transaction.operations:
            results.append(operation.run(edit))
    except Failure as failure:
        failure.details["operation"] = str(len(results))
        raise
    return results


def _memos(ran: Run) -> bytes:
    memos = []
    for index, operation in enumerate(ran.transaction.operations):
        if operation.writes:
            memos.append((operation.code, operation.memo(ran.results[index])))
    return _pack(memos)


def _replay(edit: Edit, transaction: Transaction, receipt: Receipt) -> list[Any]:
    memos = msgspec.msgpack.decode(receipt.memos)
    if [code for code, _ in memos] != [
        operation.code for operation in transaction.operations if operation.writes
    ]:
        raise reused_request_id()
    remaining = (memo for _, memo in memos)
    return [
        operation.replay(next(remaining), edit, receipt) if operation.writes else operation.run(edit)
        for operation in transaction.operations
    ]


def reused_request_id() -> Failure:
    return invalid("request_id", "was used for a different request in the last 60 s")


def _check_overhead(edit: Edit, usage: Usage, maximum: int) -> None:
    """Locks, receipts and tiny items take memory that neither bytes nor conversations count."""
    added = edit.change.tally
    if added.count < 0 or added.bytes < 0 or added.conversations < 0:
        return
    # A write that leaves only its receipt, such as keep_alive, still works in a namespace full of data.
    allowed = maximum if edit.adds or not edit.header.exists else maximum + maximum // 4
    if (total := usage.tally.overhead + added.overhead) > allowed:
        what = f"would keep {total:,} bytes of records of its conversations, items, locks and recent writes"
        raise over_limit("namespace", what, "max_namespace_overhead", maximum)


def _check_quotas(edit: Edit, usage: Usage, receipt_growth: int) -> None:
    limits, change = edit.rules.limits, edit.change
    added = change.tally
    maximum = limits.max_namespace_bytes
    if maximum is not None and added.bytes > 0 and (total := usage.tally.bytes + added.bytes) > maximum:
        raise over_limit("namespace", f"would hold {total:,} bytes", "max_namespace_bytes", maximum)
    maximum = limits.max_namespace_conversations
    if maximum is not None and added.conversations > 0 and (total := usage.tally.conversations + 1) > maximum:
        raise over_limit(
            "namespace", f"would hold {total:,} conversations", "max_namespace_conversations", maximum
        )
    # State that has never been committed is new to the store as a whole.
    growth = change.footprint if change.header.time else edit.conversation.footprint
    for entry in change.handovers:
        growth += entry.item.footprint()
    # A receipt is not data: a write that shrinks by less than that must still get through.
    change.grows = growth > receipt_growth
    if change.grows and usage.room is not None and growth > usage.room:
        raise store_full("max_memory")
