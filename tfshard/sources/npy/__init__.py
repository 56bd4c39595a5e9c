"""NumPy's .npy and .npz files as a Source."""
