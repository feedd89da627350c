"""The SDK's side of transactions, `modify_context` and the flat shortcuts."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import workmem


def test_a_transaction_is_one_call_with_typed_results(dial, relay):
    chat = dial(relay.target).conversation("c")
    with chat.transaction(if_revision=0) as tx:
        added = tx.add("a", key="k")
        tx.keys()
        tx.update_context({"n": 1})
        with pytest.raises(workmem.InvalidArgumentError, match="after its `with`"):
            added.result()
    assert relay.methods == ["Transact"]
    assert tx.results[:2] == [added.result(), ["k"]]
    assert tx.revision == added.result().revision == tx.results[2].revision
    with pytest.raises(workmem.InvalidArgumentError, match="inside its `with`"):
        tx.add("too late")


def test_an_exception_in_the_block_sends_nothing(dial, relay):
    with pytest.raises(ZeroDivisionError), dial(relay.target).conversation("c").transaction() as tx:
        tx.add("a")
        tx.add(str(1 / 0))
    assert relay.calls == []


def test_a_refused_operation_leaves_no_half_behind(dial, target):
    chat = dial(target).conversation("c")
    with chat.transaction() as tx:
        with pytest.raises(workmem.InvalidArgumentError):
            tx.add("half", ttl="soon")
        tx.add("whole")
    assert [item.content for item in chat.items()] == [item.content for item in tx.results] == ["whole"]


def test_an_empty_transaction_still_checks_its_condition(dial, target):
    chat = dial(target).conversation("c")
    revision = chat.add("a").revision
    with chat.transaction() as tx:
        pass
    assert (tx.results, tx.revision) == ([], revision)
    with pytest.raises(workmem.ConflictError), chat.transaction(if_revision=0):
        pass


def test_only_a_context_operations_failure_is_a_context_error(dial, target):
    chat = dial(target).conversation("c")
    with pytest.raises(workmem.NotFoundError) as caught, chat.transaction() as tx:
        tx.update_context({"a": 1})
        tx.update("absent", 1)
    assert caught.value.operation == 1
    assert not isinstance(caught.value, workmem.ContextUpdateError)
    with pytest.raises(workmem.ContextUpdateError), chat.transaction() as tx:
        tx.add("a")
        tx.update_context({"a": 1}, if_revision=5)


def test_modify_context_loses_no_update(dial, target):
    chat = dial(target).conversation("c")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: chat.modify_context(lambda doc: {"n": doc.get("n", 0) + 1}), range(20)))
    assert chat.get_context().to_dict()["n"] == 20


def test_modify_context_gives_up_at_its_deadline(dial, target, direct):
    def lose_the_race(document):
        direct.conversation("c").update_context({"n": document.get("n", 0) + 1})
        return {}

    with pytest.raises(workmem.ContextUpdateError):
        dial(target).conversation("c", timeout=0.2).modify_context(lose_the_race)


async def test_the_flat_shortcuts_work_on_both_clients(target, space, direct):
    async with workmem.AsyncClient(target, namespace=space) as client:
        direct.update_conversation_context("c", {"a": 1, "b": 1})
        await client.update_conversation_context("c", {"a": 2})
        direct.update_conversation_context("c", {"c": 3}, merge=True)
        document = await client.get_conversation_context("c")
        assert [document.get(key) for key in "abc"] == [2, None, 3]
        assert await client.clear_conversation_context("c") is True
        assert direct.get_conversation_context("c") is None

        blocking, awaited = direct.memory.short_term, client.memory.short_term
        assert blocking.add(session_id="s", key="k", value=[1], ttl_seconds=60).ttl == 60
        await awaited.update(session_id="s", key="k", value=[2])
        assert blocking.get(session_id="s", key="k").value == [2]
        assert await awaited.list_keys(session_id="s") == ["k"]
        assert blocking.clear(session_id="s") == 1
