"""Models as people really have them, and real input for them. Nothing here is kept in the repository."""
