"""Reading, changing and clearing the context."""

from workmem_server.core.context import Context, Patch, make_context, patched, trim_turns
from workmem_server.core.conversation import Receipt
from workmem_server.core.edit import Edit
from workmem_server.core.errors import check_revision, over_limit
from workmem_server.core.events import Cause, EventKind
from workmem_server.core.transaction import Operation


def _current(edit: Edit, if_revision: int | None = None) -> Context | None:
    context = edit.conversation.context
    check_revision(if_revision, context.revision if context else 0, "context")
    if context is not None:
        edit.charge(2 * context.size)
        # Each step parses all of it, so a small request could otherwise hold the server for seconds.
        edit.context_bytes += context.size
        if edit.context_bytes > context.size and edit.context_bytes > edit.rules.limits.max_request_bytes:
            what = f"would go through {edit.context_bytes:,} bytes of context or more"
            raise over_limit("operations", what, "max_request_bytes", edit.rules.limits.max_request_bytes)
    return context


class GetContext(Operation, frozen=True):
    def run(self, edit: Edit) -> Context | None:
        return _current(edit)


class UpdateContext(Operation, frozen=True):
    writes = True
    code = 10

    patch: Patch
    if_revision: int | None

    def run(self, edit: Edit) -> Context:
        old = _current(edit, self.if_revision)
        document = patched(old.document() if old else {}, self.patch, edit.now)
        trim_turns(document, edit.policy.max_turns)
        context = make_context(document, edit.revision, edit.rules.limits)
        edit.store_context(context)
        return context

    def memo(self, result: Context) -> None:
        return None

    def replay(self, memo: None, edit: Edit, receipt: Receipt) -> Context:
        """With the first revision, a conditional write based on this fails if anything has changed since."""
        present = _current(edit) or Context("{}", 0, 2)
        return Context(present.text, receipt.revision, present.size)


class ClearContext(Operation, frozen=True):
    writes = True
    code = 11

    if_revision: int | None

    def run(self, edit: Edit) -> bool:
        _current(edit, self.if_revision)
        return edit.remove_context(EventKind.CONTEXT_CLEARED, Cause.REQUEST)
