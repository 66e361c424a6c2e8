"""Other people's packages: what their native loads do, why one failed, and the cure."""
