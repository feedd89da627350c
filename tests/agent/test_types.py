"""Each method's type follows the kind of handle."""

from tests.support.typecheck import assert_well_typed


def test_user_code_is_precisely_typed():
    assert_well_typed("tests/agent/typed_usage.py")
