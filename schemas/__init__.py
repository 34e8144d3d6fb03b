"""What a request may say: frozen pydantic models, and the refusals that name a field."""
