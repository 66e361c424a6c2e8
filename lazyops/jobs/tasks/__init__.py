"""Building tasks with `ops`, and running their groups in a session."""
