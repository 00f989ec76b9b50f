"""The strategies against their peers, on simulated problems and a simulated clock."""
