"""Training that a study needs before it probes. Nothing here pads a batch."""
