"""The wire's enums, as the words that the SDK uses for them."""

from workmem import types
from workmem._arguments import Words
from workmem.v1 import event_pb2, item_pb2, policy_pb2, recall_pb2

LANES = Words[types.Lane](item_pb2.Lane, "LANE_")
PAYLOAD_KINDS = Words[types.PayloadKind](item_pb2.PayloadKind, "PAYLOAD_KIND_")
IF_EXISTS = Words[types.IfExists](item_pb2.IfExists, "IF_EXISTS_")
EVICTIONS = Words[types.Eviction](policy_pb2.Eviction, "EVICTION_")
EVENT_KINDS = Words[types.EventKind](event_pb2.EventKind, "EVENT_KIND_")
CAUSES = Words[types.Cause](event_pb2.Cause, "CAUSE_")
STYLES = Words[types.PromptStyle](recall_pb2.PromptStyle, "PROMPT_STYLE_")
