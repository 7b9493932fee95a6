"""From a call and the code behind it to the digests that name its entry."""
