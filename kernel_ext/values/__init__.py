"""What crosses the boundaries: messages, events, cards, errors, and the fold over events."""
