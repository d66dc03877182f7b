"""What the commands share: flags, reading, writing, and messages."""
