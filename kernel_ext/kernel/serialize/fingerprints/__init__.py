"""A fingerprint that equal values share from kernel to kernel, which their pickles do not."""

from kernel_ext.kernel.serialize.fingerprints.graph import Fingerprint, fingerprint

__all__ = ["Fingerprint", "fingerprint"]
