"""A LangGraph checkpointer: `builder.compile(checkpointer=WorkmemSaver(client))`."""

from workmem.integrations._extras import needs_extra

with needs_extra("langgraph", "langgraph"):
    from workmem.integrations.langgraph._saver import WorkmemSaver

__all__ = ["WorkmemSaver"]
