"""What both methods share: samples, labels, settings, the saved format, and the base classes."""
