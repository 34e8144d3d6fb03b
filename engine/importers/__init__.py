"""From the forms that a model comes in to typed, checked steps."""
