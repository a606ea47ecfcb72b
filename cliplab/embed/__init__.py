"""Features for many images and texts: batching, the cache and the int8 engine."""
