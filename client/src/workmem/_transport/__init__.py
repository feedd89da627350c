"""Getting a request to a server and its answer back: channels, deadlines, retries and batches."""
