"""TensorFlow's checkpoints, and the checksum and messages that its records use too."""
