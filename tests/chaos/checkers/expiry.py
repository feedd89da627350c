"""Whatever falls due is reported once, not before its deadline, and with nobody reading.

An expiry whose commit a failover lost happens again, so the log that survives still has it once.
"""

from tests.chaos.history import grouped, must_be_absent


def check(history):
    for conversation in history.unswept:
        yield f"{conversation}: did not expire while nobody read it"
    log = grouped(history.judged(history.log))
    writes = grouped(write for write in history.writes if write.ttl is not None)
    for conversation, final in sorted(history.finals.items()):
        events, present = log.get(conversation, []), final.messages + final.notes
        if conversation in writes:
            problems = [
                *_by_events(events, present),
                *_by_writes(history, writes[conversation], events, present),
            ]
        else:
            problems = [
                f"{event.kind} with nothing due" for event in events if event.kind.endswith("_expired")
            ]
        yield from (f"{conversation}: {problem}" for problem in problems)


def _by_events(events, present):
    """The log must tell one story: only what is there expires, and nothing leaves unreported."""
    items, has_context, exists = set(), False, False
    for event in events:
        if event.kind == "item_stored":
            items.add(event.item_id)
            exists = True
        elif event.kind == "context_updated":
            has_context = exists = True
        elif event.kind == "item_expired":
            if event.item_id not in items:
                yield f"item {event.item_id} expired again, or without being stored"
            if event.delay is not None and event.delay < 0:
                yield f"item {event.item_id} expired {-event.delay:g} s early"
            items.discard(event.item_id)
        elif event.kind == "context_expired":
            if not has_context:
                yield f"the context expired again, at revision {event.revision}"
            has_context = False
        elif event.kind == "conversation_expired":
            if not exists:
                yield f"the conversation expired again, at revision {event.revision}"
            if has_context:
                yield f"the context left with no event, at revision {event.revision}"
            has_context = exists = False
    for item_id in sorted(items - {item.id for item in present}):
        yield f"item {item_id} left with no event"


def _by_writes(history, writes, events, present):
    """The log could leave a write out altogether, or hold it twice, and still tell one story."""
    ends = grouped([*present, *(event for event in events if event.kind == "item_expired")], "tag")
    for write in writes:
        count = len(ends.get(write.tag, []))
        if count < history.must_survive(write) or count > (not must_be_absent(write)):
            yield f"{write.tag}, whose outcome was {write.outcome!r}, expired {count} times"
