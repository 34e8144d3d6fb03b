"""What a request may say: frozen pydantic models, and the refusals that name a field.

The client shares `errors` and `wire`, so those import neither pydantic nor the engine.
"""
