"""The function behind each command other than the main job."""
