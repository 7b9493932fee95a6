"""An optional model that gives a second opinion on a match."""
