"""Random graphs, checked against the driver's interpreter. See docs/development.md."""
