"""The cases of the survey. Each is (name, our call, the peer's name, its call)."""
