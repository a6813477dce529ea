"""From a QNode to states. The only layer that knows about devices."""
