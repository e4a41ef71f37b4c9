"""Seeing what a step does to the user's variables, and taking a turn back.

Before a step, `Survey` finds the objects that its code can reach, and a `Watch` saves each one's
own state. Afterwards, what has changed goes into the turn's `Ledger`, and the rest is let go.
An undo writes the old states back into the same objects, so every alias sees them.
"""
