"""What released versions have stored."""
