"""The HTTP server: from a request to a call of the session, and back."""
