"""A session for the OpenAI Agents SDK: `Runner.run(agent, text, session=WorkmemSession(id, client))`."""

from workmem.integrations._extras import needs_extra

with needs_extra("openai-agents", "agents"):
    from workmem.integrations.openai_agents._session import WorkmemSession

__all__ = ["WorkmemSession"]
