"""The laws by which idle capacity is lent and taken back. Pure: readings and time come in as arguments."""
