"""The user's own LLM as a teacher: its protocols, and the cascade that limits its requests."""
