"""What a transaction can do to a conversation, one module a topic."""
