"""Errors have the right classes and details, and can cross a process boundary."""

import pickle

import grpc
import pytest

import workmem
from workmem import _status
from workmem.v1.error_pb2 import ErrorInfo, ErrorReason, Status


def status(code, reason):
    built = Status(code=code.value[0], message="no")
    info = ErrorInfo(reason=reason).SerializeToString()
    built.details.add(type_url="type.googleapis.com/google.rpc.ErrorInfo", value=info)
    return built


def test_every_reason_but_internal_has_a_class():
    reasons = [name.removeprefix("ERROR_REASON_") for name, number in ErrorReason.items() if number]
    errors = [_status.from_status(status(grpc.StatusCode.UNKNOWN, reason)) for reason in reasons]
    assert [error.reason for error in errors if type(error) is workmem.WorkmemError] == ["INTERNAL"]


def test_a_reason_from_a_newer_server_takes_the_class_of_its_code():
    error = _status.from_status(status(grpc.StatusCode.ABORTED, "SOMETHING_NEW"))
    assert (type(error), error.reason) == (workmem.ConflictError, "SOMETHING_NEW")


def test_a_failed_context_call_has_both_classes_also_after_pickling(dial, target):
    chat = dial(target).conversation("c")
    with pytest.raises(workmem.ContextNotFoundError) as absent:
        chat.get_context(required=True)
    revision = chat.update_context({"a": 1}).revision
    with pytest.raises(workmem.ConflictError) as update:
        chat.update_context({"a": 2}, if_revision=0)
    with pytest.raises(workmem.ConflictError) as removal:
        chat.clear_context(if_revision=1)
    with pytest.raises(workmem.InvalidArgumentError) as local:
        chat.update_context({"a": object()})
    with pytest.raises(workmem.InvalidArgumentError) as flat_update:
        chat.client.update_conversation_context(None, {})
    with pytest.raises(workmem.InvalidArgumentError) as flat_removal:
        chat.client.clear_conversation_context("")
    assert update.value.actual == revision
    for caught, extra in [
        (absent, workmem.NotFoundError),
        (update, workmem.ContextUpdateError),
        (removal, workmem.ContextRemovalError),
        (local, workmem.ContextUpdateError),
        (flat_update, workmem.ContextUpdateError),
        (flat_removal, workmem.ContextRemovalError),
    ]:
        error, copied = caught.value, pickle.loads(pickle.dumps(caught.value))
        assert isinstance(error, extra)
        assert (type(copied), str(copied), vars(copied)) == (type(error), str(error), vars(error))


def test_a_budget_error_says_what_would_do(direct):
    chat = direct.conversation("c")
    chat.add_messages([{"role": "user", "content": "word " * 200}])
    with pytest.raises(workmem.BudgetError) as caught:
        chat.assemble(max_tokens=10)
    assert chat.assemble(max_tokens=pickle.loads(pickle.dumps(caught.value)).needed).messages


def test_a_failure_with_no_details_is_translated_by_its_code(dial, relay):
    client = dial(relay.target, api_key="secret\n")
    relay.before = lambda seen, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "who?")
    with pytest.raises(workmem.AuthError):
        client.stats()
    assert relay.calls[0].metadata["authorization"] == "Bearer secret"
    relay.before = lambda seen, context: context.abort(grpc.StatusCode.UNIMPLEMENTED, "what?")
    with pytest.raises(workmem.ContextUpdateError) as caught:
        client.update_conversation_context("c", {})
    assert caught.value.reason == "UNIMPLEMENTED"
