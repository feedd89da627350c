"""What the lock's leases and the queue's have in common."""

# Replicas measure Valkey's time over the network, so two of them may differ by a slow round trip.
CLOCK_SLACK = 0.25


def earliest_end(asked, length):
    """Before this, a lease that was asked for at that time cannot have run out."""
    return asked + length - CLOCK_SLACK
