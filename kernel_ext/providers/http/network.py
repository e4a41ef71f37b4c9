"""Explains a connection that could not be made, from the system's errors behind it."""

import errno
import os
import socket
import ssl
from collections.abc import Iterator

from kernel_ext.providers.faults import Fault

_NO_NETWORK = (errno.ENETUNREACH, errno.ENETDOWN)


def tls_fault(error: BaseException, place: str) -> Fault | None:
    """Explain a handshake that one side refused."""
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Fault(
                "endpoint",
                f"The certificate of {place} is not trusted: {cause.verify_message.rstrip('.')}. "
                "For a private CA, name its PEM file in SSL_CERT_FILE or the option `ca_bundle`.",
            )
        if type(cause) is ssl.SSLError:
            reason = str(getattr(cause, "reason", "")).lower().replace("_", " ")
            if "certificate" in reason or "unknown ca" in reason:
                advice = "Check the provider's `client_cert`."
            elif "wrong version" in reason or "record layer" in reason:
                advice = "Should the base URL begin with http://?"
            else:
                return Fault("server", f"TLS with {place} failed: {reason}.")
            return Fault("endpoint", f"TLS with {place} failed: {reason}. {advice}")
    return None


def connect_fault(error: BaseException, place: str, reached_before: bool) -> Fault | None:
    causes = [
        c for c in _causes(error) if isinstance(c, OSError) and not isinstance(c, ssl.SSLError)
    ]
    for cause in causes:
        if isinstance(cause, socket.gaierror):
            # Some systems say "no such name" when offline, just as they do for a mistyped one.
            offline = cause.errno == socket.EAI_AGAIN or reached_before
            problem = f"Cannot look up {place}. Check the network and the base URL."
            return Fault("server", problem, offline=offline)
    numbers = [cause.errno for cause in causes if cause.errno]
    if not numbers:
        return None
    # One address family may well be unreachable while the other is merely refused.
    number = next((number for number in numbers if number not in _NO_NETWORK), numbers[0])
    problem = f"Cannot connect to {place}: {os.strerror(number).lower()}."
    return Fault("server", problem, offline=number in _NO_NETWORK)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    if error is not None:
        yield error
        for behind in getattr(error, "exceptions", [error.__cause__ or error.__context__]):
            yield from _causes(behind)
