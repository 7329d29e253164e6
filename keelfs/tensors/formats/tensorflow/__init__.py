"""TensorFlow's checkpoints, and the messages that its records use too."""
