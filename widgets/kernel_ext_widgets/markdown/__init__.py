"""Showing untrusted text as Markdown or HTML, in a form that can neither run nor fetch."""
