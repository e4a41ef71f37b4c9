"""Which release this is. A client of a later release makes an earlier host leave."""

RELEASE = "0.3.0"
