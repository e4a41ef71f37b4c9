"""Plain data that all packages share: messages, events, cards, errors, and folds over events."""
