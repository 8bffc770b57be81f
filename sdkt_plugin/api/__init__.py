"""All that a plugin's author subclasses or receives."""
