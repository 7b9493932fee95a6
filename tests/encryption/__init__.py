"""Results and prompts, encrypted at rest."""
