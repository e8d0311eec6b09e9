"""`remorapy doctor`: what works on this node."""
