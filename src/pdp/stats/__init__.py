"""Statistics that merge, so that chunks, threads and cluster workers fit alike."""
