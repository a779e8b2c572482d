"""What is known about items and users beside their events."""
