"""TFRecord files that have no index: finding, recognising, streaming and scanning them."""
