"""What the official SDKs read from a recording, beside what clients read through each view."""
