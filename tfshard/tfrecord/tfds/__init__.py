"""The side files of a TensorFlow Datasets folder, read without TensorFlow or TFDS."""
