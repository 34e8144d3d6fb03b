"""Models from the server's own files: those on its command line, and a model repository."""
