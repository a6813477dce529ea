"""Measured circuits: what runs on hardware, and on simulators with shots."""
