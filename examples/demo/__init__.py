"""What `make demo` runs: a trained ResNet-18 names what is in a photograph."""
