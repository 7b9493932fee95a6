"""What the commands and the Flower page share: figures, and how they are written."""
